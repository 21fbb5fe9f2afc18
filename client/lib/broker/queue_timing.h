/* The GPU's own timestamps for a queue's work. Each timed piece of work gets the next slot of a GTT buffer, which the
 * GPU writes to; the slots are used again in turn. The functions need the queue's submit_lock. */
#pragma once

#include "client/lib/broker/queue.h"

/* The GPU address of the slot for the next piece of work, or 0 if the queue is not timed. */
uint64_t timing_next_slot(struct gpuvalet_queue *queue);

/* That work is in the ring, with this ticket. */
void timing_take_slot(struct gpuvalet_queue *queue, uint64_t ticket);
