/* The waiting requests. Each owner has a waitlist, oldest request first, and the waitlists take turns. A waitlist
 * exists only while it has a request. Joining and leaving keep `demand` current, and ask for the scheduler to run. */
#pragma once

#include "daemon/policy/model/model.h"

/* False when out of memory. `at_front` is for a lease whose admission failed, which keeps its turn. */
bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front);

/* Frees the lease's waitlist if that leaves it empty. */
void waitlist_leave(struct policy *policy, struct policy_lease *lease);

/* Puts the waitlist behind all others. */
void waitlist_end_turn(struct policy *policy, struct waitlist *waitlist);

/* The request counts in `demand.for_any`. */
bool request_wants_any(const struct request *request);
