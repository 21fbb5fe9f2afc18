/* What happens to bookings, and to the leases that run into them. model/booking.h has the rules. */
#pragma once

#include "daemon/policy/model/model.h"

/* Checks a new booking, chooses its devices and makes it pending. */
bool booking_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal);

/* To and from the list of pending bookings. Leaving gives their time back to the leases that it had cut short. */
void booking_join(struct policy *policy, struct policy_lease *lease);
void booking_leave(struct policy *policy, struct policy_lease *lease);

/* Admits the bookings whose time has come and whose devices are free, and makes way for those that are awaited. */
void bookings_begin(struct policy *policy);

/* Gives their time back to the leases whose booking has gone or been put off while the daemon was down. */
void bookings_review_cuts(struct policy *policy);

/* For a lease that has just become active: tells it of a booking that it would run into. */
void booking_note_overlap(struct policy *policy, struct policy_lease *lease);

/* For a pending booking whose tenant's limits have changed. */
void booking_review(struct policy *policy, struct policy_lease *lease);

/* For a lease that is pending or active. */
void booking_timer(struct policy *policy, struct policy_lease *lease);

/* For an active reservation. True if it has lapsed. */
bool booking_usage(struct policy *policy, struct policy_lease *lease, bool in_use);
