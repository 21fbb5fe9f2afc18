/* Keeps runtime power management from switching a GPU off. A child process holds the GPU awake, so a crash leaves no
 * setting behind. */
#pragma once

#include "common/probe/machine.h"

#include <sys/types.h>

#define AUTO_AWAKE __attribute__((cleanup(awake_end)))

/* Returns the pid of a child, which dies with the caller, or 0 for a GPU that never sleeps. */
pid_t awake_begin(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error);
void awake_end(const pid_t *child);

/* How long the GPU has slept in all, in milliseconds. */
uint64_t awake_time_asleep(const char *root, const struct gpu *gpu);
