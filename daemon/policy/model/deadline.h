/* When a lease's or a device's timer must next fire, or NEVER. The caller asks again at each LEASE_SAVE and
 * DEVICE_SAVE. */
#pragma once

#include "daemon/policy/model/model.h"

uint64_t lease_deadline(const struct policy *policy, const struct policy_lease *lease);
uint64_t device_deadline(const struct policy_device *device);

/* Parts of those two: the warning that a lease will expire, and the end of a time slice or of the wait for a stop. */
uint64_t lease_warning_time(const struct policy *policy, const struct policy_lease *lease);
uint64_t slices_deadline(const struct policy_device *device);
