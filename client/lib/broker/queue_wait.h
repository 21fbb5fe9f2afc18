/* Waiting for a queue's work, from any number of threads. A wait spins briefly, then sleeps until the worker signals.
 */
#pragma once

#include "client/lib/broker/queue.h"

/* The failure that stopped the queue, or 0. It makes no system call. */
int queue_check(const struct gpuvalet_queue *queue);

/* The failure that stopped all of the lease's queues, or 0. */
int queue_check_all(struct gpuvalet_lease *lease);

/* Fails if work that is put in the ring now would never run, or is not this process's to put there. While all is well
 * it makes no system call. */
int queue_check_open(const struct gpuvalet_queue *queue);

/* -ETIMEDOUT comes without a message. */
int queue_await(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t ticket, uint64_t deadline);

/* Waits a little for room in the ring, which was full when ticket `done` was the last to be done. A queue that is
 * nonblocking gives -EAGAIN. */
int queue_await_room(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t done);
