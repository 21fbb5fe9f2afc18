/* Gives direct doorbells to a client. Each is written to the doorbell registry before the client gets it, so that the
 * daemon can find a doorbell page that outlives the worker. */
#pragma once

#include "daemon/worker/server/client.h"

/* The index of a free entry of the registry, or -ENOSPC. */
int doorbell_find_entry(struct client *client);

/* Returns the dma-buf of a queue's direct doorbell. */
int doorbell_export(struct client *client, const struct queue *queue, struct error *error);
