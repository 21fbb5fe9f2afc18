/* Questions about reservations, which here means all user-wide leases. The tenant's other leases run inside a
 * reservation, and a reservation that stands idle while another user waits can be reclaimed. So can a job, by the
 * same rules. */
#pragma once

#include "daemon/policy/model/model.h"

struct device_set tenant_reserved_devices(const struct policy *policy, uint64_t tenant_id);
bool reservation_has_inner_lease(const struct policy *policy, const struct policy_lease *lease);

/* Another owner waits, and could use one of the reservation's devices. */
bool reservation_is_wanted(const struct policy *policy, const struct policy_lease *lease);

/* The first who waits for the lease's devices can have others, whose hand-over is under way. */
bool reservation_waiter_is_being_served(const struct policy *policy, const struct policy_lease *lease);

/* When the reservation will have been idle for long enough, or NEVER. */
uint64_t reservation_reclaimable_at(const struct policy *policy, const struct policy_lease *lease);

/* When to warn its tenant or, after the warning, to check its use; or NEVER. */
uint64_t reservation_deadline(const struct policy *policy, const struct policy_lease *lease);
