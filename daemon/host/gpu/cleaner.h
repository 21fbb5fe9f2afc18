#pragma once

#include "common/probe/machine.h"

/* Runs the kernel's cleaner shader, and fails if the GPU was reset meanwhile or cannot really clean. It can block for
 * ever, uninterruptibly. */
int cleaner_run(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error);
