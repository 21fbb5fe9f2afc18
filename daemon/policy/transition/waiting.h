/* What happens to a request while it waits: its client is stopped or continued, an admin moves it to the front, and
 * the leases that it waits for are told of it. */
#pragma once

#include "daemon/policy/model/model.h"

/* Whether the request's client has just been seen to run, so that it may be granted. If not, this starts a check, whose
 * answer runs the scheduler again. */
bool waiter_confirm(struct policy *policy, struct policy_lease *lease);

/* Free devices are held for the request while others wait, so its client is checked now and then. */
void waiter_watch(struct policy *policy, struct policy_lease *lease);
void waiter_timer(struct policy *policy, struct policy_lease *lease);

/* Somebody may have begun to wait for this lease, or for any lease. */
void holder_reconsider(struct policy *policy, struct policy_lease *lease);
void holders_reconsider(struct policy *policy);
void holder_timer(struct policy *policy, struct policy_lease *lease);
