/* Takes and drops a GPU's stable power state for a lease. A lease claims the state before the level is set, and
 * keeps the claim until the level is back or the lease is gone, so a GPU never has two holders. */
#pragma once

#include "daemon/policy/model/model.h"

void power_claim(struct policy *policy, struct policy_lease *lease, int level);

/* Queues LEASE_LOCK for the level that the lease has claimed. */
void power_lock_start(struct policy *policy, struct policy_lease *lease);

/* `restored`: the previous level is back. */
void power_release(struct policy *policy, struct policy_lease *lease, bool restored);
