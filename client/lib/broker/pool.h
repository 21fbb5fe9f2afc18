/* Cuts small buffers out of blocks, so that they need no descriptor, no mapping and no call to the worker of their own.
 * A block is a buffer that the program never sees. It is freed with the last small buffer in it. */
#pragma once

#include "client/lib/broker/buffer.h"

/* Finds room for a buffer whose lease, GPU, memory and size are set, and sets its block, range and address. `used` says
 * that the room has held an earlier buffer, and is not zero. */
int pool_place(struct gpuvalet_buffer *buffer, bool *used);

/* The room goes to another buffer once the work that has been submitted so far is done. */
void pool_give_back(struct gpuvalet_lease *lease, struct pool_range *range);
