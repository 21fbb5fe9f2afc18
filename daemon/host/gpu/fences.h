#pragma once

#include "common/probe/machine.h"

/* Waits for the work already sent to the partition's kernel rings, which outlives its client. Returns -ETIMEDOUT
 * naming the ring. */
int fences_wait(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t timeout_ms,
                struct error *error);
