/* Runs the kernel's cleaner shader, which clears a partition's LDS and registers. Only a canary can show that it
 * worked. */
#pragma once

#include "common/probe/machine.h"

/* Fails if the GPU was reset meanwhile or cannot really clean. It can block for ever, uninterruptibly. */
int cleaner_run(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error);
