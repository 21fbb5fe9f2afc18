/* Reading, writing and loading any buffer. VRAM goes through GTT even behind a large BAR, where the CPU's reads are
 * slow and its writes pass through a cache that nothing flushes. */
#pragma once

#include "client/lib/broker/buffer.h"

/* For a pooled buffer, whose room ends at a multiple of 4. It pauses no queue. */
int buffer_zero(struct gpuvalet_buffer *buffer);
