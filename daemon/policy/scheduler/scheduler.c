/* Takes in new requests, and runs the scheduler whenever no action is due. */
#include "daemon/policy/container/action_queue.h"
#include "daemon/policy/container/waitlist.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/scheduler/nesting.h"
#include "daemon/policy/scheduler/offer.h"
#include "daemon/policy/transition/lease.h"
#include "daemon/policy/transition/reservation.h"

#include <stddef.h>

void policy_init(struct policy *policy)
{
    TAILQ_INIT(&policy->waitlists);
    TAILQ_INIT(&policy->granted);
    TAILQ_INIT(&policy->due_leases);
}

void policy_set_time(struct policy *policy, uint64_t now)
{
    policy->now = now;
}

void policy_set_settings(struct policy *policy, const struct policy_settings *settings)
{
    policy->settings = *settings;
}

bool policy_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal)
{
    struct device_set devices;

    lease->since = policy->now;
    lease->expires_at = lease->idle_since = lease->reclaim_at = NEVER;
    lease->request.shared &= !lease_is_user_wide(lease); /* all of its tenant's processes share the devices anyway */
    if (lease->request.shared && request_kind(&lease->request)->brokered && request_size(&lease->request) > 1)
        return refuse(refusal, REFUSED_UNAVAILABLE,
                      "a shared brokered lease has one GPU or partition: take one for each");
    if (tenant_is_blocked(policy, &lease->request, refusal) && refusal->kind == REFUSED_DENIED)
        return false;
    switch (reservation_nest(policy, lease, &devices, refusal)) {
    case NESTING_FITS:
        lease_admit(policy, lease, &devices);
        return true;
    case NESTING_REFUSED:
        return false;
    case NESTING_NONE:
        break;
    }
    if (request_kind(&lease->request)->configured)
        policy->review_due = true;
    else if (request_outlook(policy, &lease->request, refusal) != OUTLOOK_GOOD)
        return false;
    if (!waitlist_join(policy, lease, false))
        return refuse(refusal, REFUSED_UNAVAILABLE, "the daemon is out of memory: try again");
    lease_due(policy, lease, LEASE_SAVE);
    reservations_reconsider(policy);
    /* Schedule at once, so that a lease which need not wait is never stored as waiting. */
    if (policy->running && !policy->review_due && device_set_empty(&policy->due_devices) &&
        TAILQ_FIRST(&policy->due_leases) == lease) {
        policy->schedule_due = false;
        offer_devices(policy);
    }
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

/* A waiting request outlasts a drain or a quarantine, and is refused only when nothing could serve it. */
static void review_waiters(struct policy *policy)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(&policy->waitlists), *next_waitlist; waitlist;
         waitlist = next_waitlist) {
        next_waitlist = TAILQ_NEXT(waitlist, link);
        for (struct policy_lease *lease = TAILQ_FIRST(&waitlist->waiting), *next; lease; lease = next) {
            next = TAILQ_NEXT(lease, link);
            review(policy, lease);
        }
    }
    policy->schedule_due = true;
}

bool policy_next_action(struct policy *policy, struct action *action)
{
    while (!action_queue_take(policy, action)) {
        if (policy->review_due) {
            policy->review_due = false;
            review_waiters(policy);
        } else if (policy->schedule_due) {
            policy->schedule_due = false;
            offer_devices(policy);
        } else {
            return false;
        }
    }
    return true;
}
