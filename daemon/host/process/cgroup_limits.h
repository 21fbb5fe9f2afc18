/* A worker spends memory and CPU time for its client, but cannot live in the client's cgroup: the client could
 * freeze it there, and a container's device filter would hide its GPUs. So each cgroup with limits at or above the
 * client has a copy among the helpers' cgroups, shared by the workers of all clients below the original. These calls
 * block. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* Returns the parent for the cgroup of that client's worker: the innermost copy, or `helpers` again. */
int cgroup_limits_copy(int root, int helpers, pid_t client, struct error *error);

/* Removes the empty copies whose originals have gone. The others stay, as pages remain charged to them, unless
 * `root` is -1. */
void cgroup_limits_prune(int root, int helpers);
