/* The waiting requests. Each owner has a waitlist, oldest request first, and the waitlists take turns. Promoted
 * requests have one that is always first, and the jobs inside a tenant's reservations have one apart. A waitlist
 * exists only while it has a request. Joining and leaving keep `demand` current, and ask for the scheduler to run. */
#pragma once

#include "daemon/policy/model/model.h"

/* False when out of memory. `at_front` is for a lease whose admission failed, which keeps its turn. */
bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front);

/* Frees the lease's waitlist if that leaves it empty. */
void waitlist_leave(struct policy *policy, struct policy_lease *lease);

/* Moves a waiting lease into or out of its tenant's reservation, or to where its `promotion` puts it. False when out of
 * memory, and the lease then stays where it is. */
bool waitlist_move(struct policy *policy, struct policy_lease *lease, bool inside);

/* The one way to change a waiting request's duration, which `demand` counts. */
void waitlist_set_duration(struct policy *policy, struct policy_lease *lease, uint64_t duration);

/* No device is held for any request, until the scheduler's next pass. */
void waitlists_drop_holds(struct policy *policy);

/* Puts the waitlist behind all others. */
void waitlist_end_turn(struct policy *policy, struct waitlist *waitlist);

/* The request counts in `demand.for_any`. */
bool request_wants_any(const struct request *request);

/* The request is of a sort that may borrow held devices. */
bool request_may_backfill(const struct request *request);
