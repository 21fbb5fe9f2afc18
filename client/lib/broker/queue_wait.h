/* Waiting for a queue's work, from any number of threads. A wait spins briefly, then sleeps until the worker signals.
 */
#pragma once

#include "client/lib/broker/queue.h"

/* The failure that stopped the queue, or 0. It makes no system call. */
int queue_check(const struct gpuvalet_queue *queue);

/* -ETIMEDOUT comes without a message. */
int queue_await(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t deadline);
