#include "daemon/policy/transition/booking.h"

#include "common/base/quantity.h"
#include "common/base/text.h"
#include "daemon/policy/container/action_queue.h"
#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/busy.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/transition/lease.h"

#include <assert.h>
#include <stddef.h>

void booking_join(struct policy *policy, struct policy_lease *lease)
{
    struct policy_lease *later;

    TAILQ_FOREACH(later, &policy->bookings, link)
        if (later->request.starts_at > lease->request.starts_at)
            break;
    if (later)
        TAILQ_INSERT_BEFORE(later, lease, link);
    else
        TAILQ_INSERT_TAIL(&policy->bookings, lease, link);
    lease->state = LEASE_WAITING;
    lease->booking.due_at = lease->request.starts_at;
    lease_due(policy, lease, LEASE_SAVE);
    policy->schedule_due = true;
}

bool booking_request(struct policy *policy, struct policy_lease *lease, struct refusal *refusal)
{
    struct request *request = &lease->request;
    struct device_set picked;

    assert(request->starts_at < request->ends_at && request->ends_at != NEVER && lease_is_user_wide(lease));
    if (!booking_is_allowed(policy, request, refusal))
        return false;
    if (!booking_pick(policy, request, &picked))
        return refuse(refusal, REFUSED_BUSY, "that time is taken: `gpuvalet status` lists the bookings");
    request->movable = device_set_empty(&request->named);
    request->named = picked;
    booking_join(policy, lease);
    return true;
}

/* Moves the expiry up to the first booking that starts at `from` or later, if it is past that. */
static void end_at_next_booking(struct policy *policy, struct policy_lease *lease, uint64_t from)
{
    const struct policy_lease *booking = booking_next(policy, &lease->devices, from, lease->request.tenant.id);

    lease->booking.cut_by = 0;
    if (!booking || booking->request.starts_at >= lease->expires_at)
        return;
    lease->booking.cut_by = booking->id;
    lease->expires_at = booking->request.starts_at > policy->now ? booking->request.starts_at : policy->now;
}

void booking_cut_short(struct policy *policy, struct policy_lease *lease)
{
    lease->booking.full_expiry = lease->expires_at;
    /* Nobody reads what a service, a batch job or a container is told. An adopter's work was there first. */
    if (!lease->outer_id && !lease->adopts && !lease_is_external(lease) && !request_kind(&lease->request)->configured)
        end_at_next_booking(policy, lease, 0);
    if (lease->booking.cut_by || lease->request.booked)
        lease_due(policy, lease, LEASE_WARN_BOOKING);
}

/* A booking that starts before a lease's expiry was made after the lease began, and so does not count. */
static void give_time_back(struct policy *policy, const struct policy_lease *booking)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link) {
        uint64_t before = lease->expires_at;

        if (lease->booking.cut_by != booking->id || lease->state != LEASE_ACTIVE)
            continue;
        lease->expires_at = lease->booking.full_expiry;
        end_at_next_booking(policy, lease, before);
        lease_due(policy, lease, LEASE_SAVE);
        if (lease->expires_at == before)
            continue;
        lease->expiry_warned = false;
        lease_due(policy, lease, LEASE_WARN_TIME_BACK);
    }
}

void booking_leave(struct policy *policy, struct policy_lease *lease)
{
    TAILQ_REMOVE(&policy->bookings, lease, link);
    give_time_back(policy, lease);
    policy->schedule_due = true;
}

void policy_booking_moved(struct policy *policy, struct policy_lease *lease, const struct device_set *devices,
                          uint64_t starts_at, uint64_t ends_at)
{
    bool put_off = starts_at > lease->request.starts_at;

    assert(booking_is_pending(lease));
    TAILQ_REMOVE(&policy->bookings, lease, link);
    lease->request.named = *devices;
    lease->request.starts_at = starts_at;
    lease->request.ends_at = ends_at;
    booking_join(policy, lease);
    if (put_off)
        give_time_back(policy, lease);
}

void bookings_begin(struct policy *policy)
{
    struct device_set devices;
    struct refusal refusal;

    for (struct policy_lease *lease = TAILQ_FIRST(&policy->bookings), *next;
         lease && lease->request.starts_at <= policy->now; lease = next) {
        next = TAILQ_NEXT(lease, link);
        if (policy->now < lease->request.ends_at && booking_can_begin(policy, lease, &devices)) {
            booking_leave(policy, lease);
            lease->request.named = devices;
            lease_admit(policy, lease, &devices);
        } else if (!lease->request.limits_unsure &&
                   request_outlook(policy, &lease->request, &refusal) == OUTLOOK_HOPELESS) {
            lease_refuse(policy, lease, &refusal);
        }
    }
}

void booking_review(struct policy *policy, struct policy_lease *lease)
{
    struct request *request = &lease->request;
    struct refusal refusal;

    if (request->limits_unsure)
        return;
    if (request->duration > request->max_duration)
        request->duration = request->max_duration;
    if (request_outlook(policy, request, &refusal) == OUTLOOK_HOPELESS && refusal.kind == REFUSED_DENIED)
        lease_refuse(policy, lease, &refusal);
}

/* Its tenant's other leases keep it from beginning, and it keeps its devices from everybody meanwhile. A job of the
 * tenant's on those very devices is use of them. */
static bool is_blocked_by_its_tenant(const struct policy *policy, const struct policy_lease *lease,
                                     struct refusal *refusal)
{
    const struct policy_lease *holder = booking_may_wait_for(policy, lease);

    return !(holder && holder->request.owner == lease->request.owner) &&
           !tenant_may_have_more(policy, &lease->request, refusal);
}

static void pending_timer(struct policy *policy, struct policy_lease *lease)
{
    const struct request *request = &lease->request;
    uint64_t lapses_at = time_after(request->starts_at, policy->settings.booking_lapse);
    char reason[REASON_SIZE];
    struct refusal refusal;

    if (policy->now >= request->ends_at) {
        policy_end(policy, lease, END_EXPIRED, "its time ran out before its GPUs were free");
        return;
    }
    if (policy->now >= lapses_at && is_blocked_by_its_tenant(policy, lease, &refusal)) {
        TEXT_FORMAT(reason, "it lapsed, because %s", refusal.text);
        policy_end(policy, lease, END_RECLAIMED, reason);
        return;
    }
    lease->booking.due_at = policy->now < lapses_at && lapses_at < request->ends_at ? lapses_at : request->ends_at;
    policy->schedule_due = true;
    bookings_begin(policy);

    /* A lease that expires now is worth no warning. */
    const struct policy_lease *holder = booking_may_wait_for(policy, lease);
    if (booking_is_pending(lease) && !lease->stalled &&
        ((holder && holder->expires_at > policy->now) || request_outlook(policy, request, &refusal) != OUTLOOK_GOOD ||
         is_blocked_by_its_tenant(policy, lease, &refusal))) {
        lease->stalled = true;
        lease->ending = busy_refusal(policy, lease);
        lease_due(policy, lease, LEASE_WARN_BOOKING);
    }
}

void booking_timer(struct policy *policy, struct policy_lease *lease)
{
    if (booking_is_pending(lease)) {
        if (policy->now >= lease->booking.due_at)
            pending_timer(policy, lease);
    } else if (lease->booking.cut_by && policy->now >= lease->expires_at) {
        bookings_begin(policy); /* a booking that can have other devices lets this lease go on */
    } else if (!lease->booking.lapsing && policy->now >= booking_lapses_at(policy, lease)) {
        lease->booking.lapsing = true;
        lease_due(policy, lease, LEASE_CHECK_USAGE);
    }
}

bool booking_usage(struct policy *policy, struct policy_lease *lease, bool in_use)
{
    char reason[REASON_SIZE];

    if (!lease->request.booked || lease->booking.taken_up)
        return false;
    lease->booking.taken_up = in_use;
    lease->booking.lapsing = false;
    lease_due(policy, lease, LEASE_SAVE);
    if (policy->now < booking_lapses_at(policy, lease))
        return false;
    TEXT_FORMAT(reason, "it was booked, and lapsed when it had not been used for %s",
                duration_format(policy->settings.booking_lapse).text);
    policy_end(policy, lease, END_RECLAIMED, reason);
    return true;
}
