/* Takes in new requests, and runs the scheduler whenever no action is due. */
#include "daemon/policy/model/adoption.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/queues/waitlist.h"
#include "daemon/policy/scheduler/nesting.h"
#include "daemon/policy/scheduler/offer.h"
#include "daemon/policy/transition/booking.h"
#include "daemon/policy/transition/lease.h"
#include "daemon/policy/transition/reservation.h"
#include "daemon/policy/transition/waiting.h"

#include <stddef.h>

void policy_init(struct policy *policy)
{
    TAILQ_INIT(&policy->waitlists);
    TAILQ_INIT(&policy->inner_waitlists);
    TAILQ_INIT(&policy->granted);
    TAILQ_INIT(&policy->bookings);
    TAILQ_INIT(&policy->due_leases);
}

void policy_set_time(struct policy *policy, uint64_t now)
{
    policy->now = now;
}

void policy_set_settings(struct policy *policy, const struct policy_settings *settings)
{
    struct policy_lease *booking;

    policy->settings = *settings;
    /* BookingLapse= and WarnBefore= may have changed. */
    TAILQ_FOREACH(booking, &policy->bookings, link) {
        booking->booking.due_at = booking->request.starts_at;
        lease_due(policy, booking, LEASE_SAVE);
        policy->schedule_due = true;
    }
}

static void schedule(struct policy *policy)
{
    bookings_begin(policy);
    policy->schedule_due = false;
    if (!offer_reserved_devices(policy))
        offer_devices(policy);
}

static bool adopt(struct policy *policy, struct policy_lease *lease)
{
    struct device_set devices;

    if (!adoption_pick(policy, &lease->request, &devices))
        return false;
    if (lease->waitlist)
        waitlist_leave(policy, lease);
    lease->adopts = true;
    lease_admit(policy, lease, &devices);
    return true;
}

bool policy_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal)
{
    struct device_set devices;

    lease->since = lease->client_check.seen_at = policy->now;
    lease->expires_at = lease->idle_since = lease->reclaim_at = NEVER;
    lease->request.shared &= !lease_is_user_wide(lease); /* all of its tenant's processes share the devices anyway */
    if (lease->request.shared && request_kind(&lease->request)->brokered && request_size(&lease->request) > 1)
        return refuse(refusal, REFUSED_UNAVAILABLE,
                      "a shared brokered lease has one GPU or partition: take one for each");
    if (lease->request.booked)
        return booking_request(policy, lease, refusal);
    if (!request_parent(policy, &lease->request))
        lease->request.parent_id = 0;
    if (tenant_is_blocked(policy, &lease->request, refusal) && refusal->kind == REFUSED_DENIED)
        return false;
    switch (reservation_nest(policy, lease, &devices, refusal)) {
    case NESTING_FITS:
        lease_admit(policy, lease, &devices);
        return true;
    case NESTING_REFUSED:
        return false;
    case NESTING_QUEUES:
        lease->inside = true;
        break;
    case NESTING_NONE:
        if (adopt(policy, lease))
            return true;
        break;
    }
    if (request_kind(&lease->request)->configured)
        policy->review_due = true;
    else if (!lease->inside && request_outlook(policy, &lease->request, refusal) != OUTLOOK_GOOD)
        return false;
    if (!waitlist_join(policy, lease, false))
        return refuse(refusal, REFUSED_UNAVAILABLE, "the daemon is out of memory: try again");
    lease_due(policy, lease, LEASE_SAVE);
    reservations_reconsider(policy);
    /* Schedule at once, so that a lease which need not wait is never stored as waiting. */
    if (policy->running && !policy->review_due && device_set_empty(&policy->due_devices) &&
        TAILQ_FIRST(&policy->due_leases) == lease)
        schedule(policy);
    if (lease->state == LEASE_WAITING && !lease->inside)
        holders_reconsider(policy);
    return true;
}

static void review(struct policy *policy, struct policy_lease *lease)
{
    struct refusal refusal;
    struct device_set devices;
    enum nesting nesting = reservation_nest(policy, lease, &devices, &refusal); /* a reservation may be new */

    if (nesting == NESTING_FITS) {
        waitlist_leave(policy, lease);
        lease_admit(policy, lease, &devices);
        return;
    }
    if (lease->inside != (nesting == NESTING_QUEUES)) {
        if (!waitlist_move(policy, lease, !lease->inside)) {
            lease_fail(policy, lease, "the daemon is out of memory: try again");
            return;
        }
        if (!lease->inside)
            lease_due(policy, lease, LEASE_WARN_OUTSIDE);
    }
    if (lease->inside) {
        lease->stalled = false;
        return;
    }
    if (!lease->stopped && adopt(policy, lease))
        return;

    enum outlook outlook = request_outlook(policy, &lease->request, &refusal);
    if (outlook == OUTLOOK_HOPELESS && !request_kind(&lease->request)->configured &&
        !(refusal.kind == REFUSED_DENIED && lease->request.limits_unsure)) {
        lease_refuse(policy, lease, &refusal);
        return;
    }
    if (outlook != OUTLOOK_GOOD && !lease->stalled) {
        lease->ending = refusal;
        lease_due(policy, lease, LEASE_WARN_STALLED);
    }
    lease->stalled = outlook != OUTLOOK_GOOD;
}

static void review_all(struct policy *policy, struct waitlist_list *waitlists)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(waitlists), *next_waitlist; waitlist; waitlist = next_waitlist) {
        next_waitlist = TAILQ_NEXT(waitlist, link);
        for (struct policy_lease *lease = TAILQ_FIRST(&waitlist->waiting), *next; lease; lease = next) {
            next = TAILQ_NEXT(lease, link);
            review(policy, lease);
        }
    }
}

/* A waiting request outlasts a drain or a quarantine, and is refused only when nothing could serve it. */
static void review_waiters(struct policy *policy)
{
    policy->tried_gaps = (struct tried_gaps){0};
    review_all(policy, &policy->inner_waitlists);
    review_all(policy, &policy->waitlists);
    reservations_reconsider(policy);
    holders_reconsider(policy);
    policy->schedule_due = true;
}

bool policy_next_action(struct policy *policy, struct action *action)
{
    while (!action_queue_take(policy, action)) {
        if (policy->review_due) {
            policy->review_due = false;
            bookings_review_cuts(policy);
            review_waiters(policy);
        } else if (policy->schedule_due) {
            schedule(policy);
        } else {
            return false;
        }
    }
    return true;
}
