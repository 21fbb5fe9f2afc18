/* Who may join the leases on a device. One tenant's shared leases always may. Different tenants need brokered
 * leases, and a clean between their work, by the kernel or by time slicing. */
#pragma once

#include "daemon/policy/model/model.h"

/* Why different tenants cannot be on the device together, or NULL. */
const char *mixing_obstacle(const struct policy *policy, const struct policy_device *device);

/* The request's owner has all the brokered leases that a user may have on that device. */
bool sharing_has_enough(const struct policy *policy, const struct request *request, unsigned slot);

/* Why a shared request cannot join the leases on that device, or NULL. */
const char *sharing_obstacle(const struct policy *policy, const struct request *request, unsigned slot);
struct device_set sharing_joinable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among);

/* With `free` NULL, it picks only devices that the request's user already has. */
bool sharing_pick(const struct policy *policy, const struct request *request, const struct device_set *joinable,
                  const struct device_set *free, struct device_set *picked);
