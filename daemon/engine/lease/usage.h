/* Finds out whether a user-wide lease is in use, so that the policy can reclaim an idle reservation and end a login's
 * lease. The answer goes to policy_usage. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/state/lease.h"
#include "daemon/tasks/lease/usage_check.h"

void usage_check(struct lease *lease);

/* One of the lease's nodes has been opened or closed. */
void usage_check_soon(struct lease *lease);

/* Describes one device, or several, to a task that looks for the lease's tenant there. */
void usage_plan_device(const struct lease *lease, const struct device *device, struct filtered_device *plan);
void usage_plan(const struct lease *lease, const struct device_set *devices, struct usage_check_input *input);
