/* A lease's power lock. Its keeper, a process that outlives the daemon, holds the kernel's lock and puts the level back
 * when the tenant's process exits. The daemon puts the level back however else the lease or the keeper ends. */
#pragma once

#include "daemon/state/lease.h"
#include "daemon/tasks/lease/power_lock.h"

void power_take(struct lease *lease);
void power_drop(struct lease *lease);

/* For a keeper that an earlier daemon started. */
void power_watch_keeper(struct lease *lease);

/* Describes the lease's lock to a task. */
void power_plan(const struct lease *lease, struct power_input *input);
