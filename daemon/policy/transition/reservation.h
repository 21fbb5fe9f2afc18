/* Follows whether a reservation is in use. An idle reservation ends after its user's last logout, or after a warning
 * when another user waits, as an idle job does. */
#pragma once

#include "daemon/policy/model/model.h"

/* Call when a lease gets or loses its devices. It does nothing for a lease that is in no reservation. */
void reservation_inner_changed(struct policy *policy, const struct policy_lease *inner);

/* Somebody new waits, so the timers of idle reservations may need arming. */
void reservations_reconsider(struct policy *policy);

void reservation_timer(struct policy *policy, struct policy_lease *lease);
