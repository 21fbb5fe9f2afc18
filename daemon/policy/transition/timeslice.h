/* Time slicing: a shared device's brokered tenants run one at a time, with a clean between. Each is charged for its
 * time in inverse proportion to its weight, and the tenant that has been charged least goes next. */
#pragma once

#include "daemon/policy/model/model.h"

/* The device has got its first lease. */
void slices_begin(struct policy *policy, struct policy_device *device);

void slices_lease_began(struct policy *policy, struct policy_lease *lease);
void slices_lease_ends(struct policy *policy, const struct policy_lease *lease);

/* Goes through as many phases as it can. Call after any change to the device's leases. */
void slices_advance(struct policy *policy, struct policy_device *device);

void slices_timer(struct policy *policy, struct policy_device *device);
