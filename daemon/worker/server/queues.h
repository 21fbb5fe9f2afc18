/* A client's requests for queues. Each queue gets a relay thread for its doorbell and a notifier thread for its
 * interrupts. A queue that the driver does not release sets `broken` in the client. */
#pragma once

#include "daemon/worker/server/client.h"

/* Adds the queue's descriptors to `fds`, which the caller closes also after a failure. */
int client_create_queue(struct client *client, const Worker__CreateQueue *request, Worker__Queue *reply,
                        struct frame_fds *fds, struct error *error);
int client_destroy_queue(struct client *client, uint64_t id, struct error *error);

/* Call after each request: writes the client's queue counts and memory to the usage table. */
void client_publish_usage(struct client *client);
