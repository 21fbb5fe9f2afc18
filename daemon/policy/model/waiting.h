/* Questions about waiting: who waits for a lease's devices, when a request could start, and which reserved devices a
 * job may have. */
#pragma once

#include "daemon/policy/model/model.h"

/* The first request of another owner that waits, and could use one of the lease's devices; or NULL. */
const struct policy_lease *lease_wanted_by(const struct policy *policy, const struct policy_lease *lease);

/* The request cannot start before this time, unless a lease ends before it expires. A lease with no expiry may end at
 * any moment, so it puts nothing off. */
uint64_t request_earliest_start(const struct policy *policy, const struct request *request);

/* Such requests queue inside a reservation, and only behind each other. A container cannot wait, and a program can
 * have brokered leases beside its job's, so neither of those waits or is waited for. */
bool request_is_job(const struct request *request);

/* The job inside a reservation that has made this request, or NULL. */
const struct policy_lease *request_parent(const struct policy *policy, const struct request *request);

/* Those of `reserved` that no other job keeps from the request. With `soon`, jobs that are ending keep none. */
struct device_set reserved_devices_open(const struct policy *policy, const struct request *request,
                                        struct device_set reserved, bool soon);
