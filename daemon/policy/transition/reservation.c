#include "daemon/policy/transition/reservation.h"

#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/reservation.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/booking.h"

void reservation_inner_changed(struct policy *policy, const struct policy_lease *inner)
{
    if (!inner->outer_id)
        return;
    FOR_EACH_DEVICE(slot, &inner->devices) {
        struct policy_lease *outer = policy->devices[slot].lease;
        if (outer && reservation_has_inner_lease(policy, outer))
            policy_usage(policy, outer, USAGE_WORK);
        else if (outer)
            lease_due(policy, outer, LEASE_CHECK_USAGE);
    }
}

static void reclaim_if_wanted(struct policy *policy, struct policy_lease *lease)
{
    /* So that one waiter does not cost several tenants their work. A later check decides. */
    if (reservation_waiter_is_being_served(policy, lease))
        return;
    lease->reclaim_at = NEVER;
    lease_due(policy, lease, LEASE_SAVE);
    if (reservation_is_wanted(policy, lease) && policy->now >= reservation_reclaimable_at(policy, lease))
        policy_end(policy, lease, END_RECLAIMED, "it stood idle while another user waited");
}

void policy_usage(struct policy *policy, struct policy_lease *lease, enum usage usage)
{
    if (lease->state != LEASE_ACTIVE)
        return;

    bool open = usage != USAGE_NONE || reservation_has_inner_lease(policy, lease);
    if (booking_usage(policy, lease, usage == USAGE_WORK || reservation_has_inner_lease(policy, lease)))
        return;
    if (usage == USAGE_WORK) {
        if (lease->idle_since != NEVER)
            lease_due(policy, lease, LEASE_SAVE);
        lease->idle_since = lease->reclaim_at = NEVER;
    } else if (lease->closing && !open) {
        policy_end(policy, lease, END_LOGGED_OUT, "its user logged out");
    } else if (lease->idle_since == NEVER) {
        lease->idle_since = policy->now;
        lease_due(policy, lease, LEASE_SAVE);
    } else if (policy->now >= lease->reclaim_at) {
        reclaim_if_wanted(policy, lease);
    }
}

void policy_logged_in(struct policy *policy, struct policy_lease *lease, bool logged_in)
{
    if (!logged_in && lease->state < LEASE_ACTIVE) {
        policy_end(policy, lease, END_LOGGED_OUT, "its user logged out");
        return;
    }
    lease->closing = !logged_in;
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->closing)
        lease_due(policy, lease, LEASE_CHECK_USAGE);
}

void reservations_reconsider(struct policy *policy)
{
    struct policy_lease *lease;

    if (policy->settings.reclaim_idle == NEVER)
        return;
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->idle_since != NEVER)
            lease_due(policy, lease, LEASE_SAVE);
}

void reservation_timer(struct policy *policy, struct policy_lease *lease)
{
    const struct policy_settings *settings = &policy->settings;

    if (lease->reclaim_at == NEVER && policy->now >= reservation_deadline(policy, lease)) {
        uint64_t notice =
            settings->warn_before < settings->reclaim_idle ? settings->warn_before : settings->reclaim_idle;
        lease->reclaim_at = time_after(policy->now, notice);
        lease_due(policy, lease, LEASE_WARN_IDLE);
    }
    if (policy->now >= lease->reclaim_at)
        lease_due(policy, lease, LEASE_CHECK_USAGE);
}
