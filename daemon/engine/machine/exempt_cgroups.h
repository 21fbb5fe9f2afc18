/* The cgroups that root has exempted by id, as gpuvalet-kubelet does for an agent's pods. The state file has the set,
 * so it lasts for the boot, and the gate has a rule for each. */
#pragma once

#include "daemon/engine/core/engine.h"

/* Leaves out a cgroup that does not exist, as the kernel may give its id to anybody's later. */
int exempt_cgroups_replace(struct engine *engine, const uint64_t *ids, size_t count, struct error *error);

/* Gives the gate the set's rules. */
int exempt_cgroups_allow(const struct engine *engine);
