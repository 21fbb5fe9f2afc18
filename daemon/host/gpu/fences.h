/* Waits for a GPU's kernel rings, by their fence counters in debugfs. Work on these rings outlives the client that
 * sent it, so a device is not idle just because it has no holder. */
#pragma once

#include "common/probe/machine.h"

/* Waits for the work already sent to the partition's rings. Returns -ETIMEDOUT naming the ring. */
int fences_wait(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t timeout_ms,
                struct error *error);

/* A sum that changes with each job on the partition's rings. It leaves out SDMA's, which the driver uses at any open.
 */
int fences_count(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t *count);
