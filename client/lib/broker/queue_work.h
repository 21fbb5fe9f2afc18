/* Writes work to an SDMA queue. */
#pragma once

#include "client/lib/broker/queue.h"

int copy_submit(struct gpuvalet_queue *queue, struct sdma_job job, uint64_t *ticket);
