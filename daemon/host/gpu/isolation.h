/* Reads and sets enforce_isolation, under which the driver keeps processes' work apart and cleans between them. One
 * sysfs file holds the values of all of a GPU's partitions, so writers take a lock. These calls can block. */
#pragma once

#include "common/probe/machine.h"

/* Sets one partition's enforce_isolation and reads it back; safe beside the same call for its neighbours. Returns 1
 * when it changed the value and 0 when it was so already. Off is the value from before it was turned on, which is
 * noted under `directory`. */
int isolation_set(const char *root, const char *directory, const struct gpu *gpu, const struct partition *partition,
                  bool on, struct error *error);

/* Keeps isolation_set from that partition until the descriptor is closed, for the length of a job on a compute ring.
 * amdgpu_gfx_enforce_isolation_ring_begin_use halts KFD, and its end_use lifts that only if isolation is still on. */
int isolation_hold(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error);

/* Returns 1 for on and 0 for off. */
int isolation_get(const char *root, const struct gpu *gpu, const struct partition *partition, struct error *error);
