/* Finds out whether leases are in use, and adds up their time used. One task reads all the leased devices soon after a
 * grant, an open or a close, before a reclaim, and every few seconds while one is open or leased to a container or a
 * batch job. The answers go to policy_usage. Leases that share a device share its answer. */
#pragma once

#include "daemon/engine/core/engine.h"
#include "daemon/state/device.h"
#include "daemon/tasks/lease/usage_check.h"

int usage_open(struct engine *engine);
void usage_close(struct engine *engine);

/* These begin and end the count of the lease's time used. */
void usage_begin(struct lease *lease);
void usage_end(struct lease *lease);

/* The policy awaits an answer. */
void usage_check(struct lease *lease);

/* One of the leased device's nodes has been opened or closed. */
void usage_check_soon(struct device *device);

/* Describes the devices to a task that looks for the lease's tenant there. */
void usage_plan(const struct lease *lease, const struct device_set *devices, struct usage_check_input *input);
