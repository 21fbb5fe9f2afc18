/* Puts leases on a device and takes them off. A device has one exclusive lease or several shared ones, and its hand-
 * over begins when the last has left. */
#pragma once

#include "daemon/policy/model/model.h"

void device_take_lease(struct policy *policy, struct policy_device *device, struct policy_lease *lease);
void device_lose_lease(struct policy *policy, struct policy_device *device, const struct policy_lease *lease);
void device_end_leases(struct policy *policy, struct policy_device *device, enum end_cause cause, const char *reason);

/* Ends all of the device's leases, because their tenants can no longer be kept apart. */
void sharing_stop(struct policy *policy, struct policy_device *device, const char *cause);

/* Calls sharing_stop if the device's facts no longer allow the tenants that it has. */
void sharing_review(struct policy *policy, struct policy_device *device);
