/* Writes kernel launches and raw packets to an AQL queue. */
#pragma once

#include "client/lib/broker/queue.h"

/* gpuvalet_queue_submit() and gpuvalet_queue_doorbell() for AQL. */
int compute_submit(struct gpuvalet_queue *queue, const void *packets, size_t size, uint64_t *ticket);
int compute_doorbell(struct gpuvalet_queue *queue, uint64_t write_pointer);

int compute_await(struct gpuvalet_queue *queue, const struct dependency *dependency);
