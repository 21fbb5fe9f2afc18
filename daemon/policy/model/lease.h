/* Questions about one lease or its request. What depends on a lease's kind alone is in lease_kind.h. */
#pragma once

#include "daemon/policy/model/model.h"

/* How many devices it asks for. */
unsigned request_size(const struct request *request);

/* The lease covers all of a tenant's processes. The policy calls any such lease a reservation. */
bool lease_is_user_wide(const struct policy_lease *lease);

/* The lease is for a virtual machine, or for a cgroup that a scheduler or a container engine made and will remove. */
bool lease_is_external(const struct policy_lease *lease);

/* The lease keeps its GPUs when they leave amdgpu, and when they return. */
bool lease_outlasts_driver(const struct policy_lease *lease);

/* When any GPU is unbound, amdgpu stops the queues of every KFD process on the host, and never starts them again. This
 * gives a lease on other GPUs than the request's that would suffer so, or NULL. */
const struct policy_lease *request_unbind_victim(const struct policy *policy, const struct request *request);

/* For the same reason, a VM waits for all hand-overs, and every other request for a VM that is about to unbind. */
bool request_waits_for_unbind(const struct policy *policy, const struct request *request);

/* The lease is one of the shared leases on that device. */
bool lease_shares(const struct policy_lease *lease, unsigned slot);

/* The lease's admission finds the device checked, cleaned and in use by the leases that it will share with. */
bool lease_joins(const struct policy_lease *lease, const struct policy_device *device);

/* The lease has all of this device's GPU, and its processes open the GPU themselves. */
bool lease_has_gpu_natively(const struct policy *policy, const struct policy_lease *lease, unsigned slot);

bool policy_may_extend(const struct policy_lease *lease, uint64_t by, struct refusal *refusal);
