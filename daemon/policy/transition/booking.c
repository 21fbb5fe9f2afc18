#include "daemon/policy/transition/booking.h"

#include "common/base/quantity.h"
#include "common/base/text.h"
#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/busy.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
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

void booking_note_overlap(struct policy *policy, struct policy_lease *lease)
{
    const struct policy_lease *booking = booking_next(policy, &lease->devices, 0, lease->request.tenant.id);

    lease->booking.full_expiry = lease->expires_at;
    lease->booking.cut_by = 0;
    /* Nobody reads what a service, a batch job, a container or a VM is told. An adopter's work was there first. */
    if (booking && booking->request.starts_at < lease->expires_at && !lease->outer_id && !lease->adopts &&
        !lease_is_external(lease) && !request_kind(&lease->request)->configured)
        lease->booking.cut_by = booking->id;
    policy->schedule_due |= lease->booking.cut_by != 0;
    if (lease->booking.cut_by || lease->request.booked)
        lease_due(policy, lease, LEASE_WARN_BOOKING);
}

static void move_expiry(struct policy *policy, struct policy_lease *lease, uint64_t expiry)
{
    lease->expiry_warned &= lease->expires_at == expiry;
    lease->expires_at = expiry;
    lease_due(policy, lease, LEASE_SAVE);
    lease_due(policy, lease, LEASE_WARN_TIME_BACK);
}

/* A lease that was told of one booking is told of the next, unless it was asked for before that was. */
static void restore_expiry(struct policy *policy, struct policy_lease *lease)
{
    const struct policy_lease *next = booking_next(policy, &lease->devices, 0, lease->request.tenant.id);
    bool may_cut = next && (next->id == lease->booking.cut_by || next->id < lease->id);

    move_expiry(policy, lease, lease->booking.full_expiry);
    lease->booking.cut_by = may_cut && next->request.starts_at < lease->expires_at ? next->id : 0;
}

static void give_time_back(struct policy *policy, const struct policy_lease *booking)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->booking.cut_by == booking->id && lease->state == LEASE_ACTIVE)
            restore_expiry(policy, lease);
}

void bookings_review_cuts(struct policy *policy)
{
    struct policy_lease *lease;
    const struct policy_lease *booking;

    TAILQ_FOREACH(lease, &policy->granted, link) {
        if (!lease->booking.cut_by || lease->state != LEASE_ACTIVE)
            continue;
        TAILQ_FOREACH(booking, &policy->bookings, link)
            if (booking->id == lease->booking.cut_by)
                break;
        if (!booking || (lease_is_cut_short(lease) && booking->request.starts_at > policy->now))
            restore_expiry(policy, lease);
    }
}

/* Cuts short the leases that were told of the booking for as long as that would let its waiting tenant in. */
static void make_way(struct policy *policy, const struct policy_lease *booking)
{
    uint64_t expiry = time_after(policy->now, policy->settings.warn_before);
    bool wanted = policy->now < booking->request.ends_at && booking_has_clear_way(policy, booking) &&
                  booking_is_awaited(policy, booking);
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link) {
        if (lease->booking.cut_by != booking->id || lease->state != LEASE_ACTIVE)
            continue;

        bool in_the_way = wanted && device_set_overlaps(&lease->devices, &booking->request.named);
        if (in_the_way && expiry < lease->expires_at && expiry < booking->request.ends_at)
            move_expiry(policy, lease, expiry);
        else if (lease_is_cut_short(lease) && (!in_the_way || lease->expires_at >= booking->request.ends_at))
            move_expiry(policy, lease, lease->booking.full_expiry);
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
        } else {
            make_way(policy, lease);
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

/* A booking that cannot begin keeps its free devices from everybody, so it stays only if it is about to begin, or if
 * its tenant is on all of them already. */
static bool is_worth_keeping(const struct policy *policy, const struct policy_lease *booking)
{
    bool all_own = true;
    bool any_leased = false;

    FOR_EACH_DEVICE(slot, &booking->request.named) {
        const struct policy_lease *holder = policy->devices[slot].lease;

        all_own &= holder && holder->request.owner == booking->request.owner;
        any_leased |= holder != NULL;
    }
    return all_own || (booking_has_clear_way(policy, booking) && (!any_leased || booking_is_awaited(policy, booking)));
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
    policy->schedule_due = true;
    bookings_begin(policy);
    if (!booking_is_pending(lease))
        return;
    if (policy->now >= lapses_at && !is_worth_keeping(policy, lease)) {
        if (tenant_may_have_more(policy, request, &refusal))
            refuse(&refusal, REFUSED_BUSY, "%s",
                   booking_has_clear_way(policy, lease) ? "no job asked for its GPUs" : "its GPUs did not come free");
        TEXT_FORMAT(reason, "it lapsed, because %s", refusal.text);
        policy_end(policy, lease, END_RECLAIMED, reason);
        return;
    }
    if (policy->now >= lapses_at)
        lapses_at = time_after(policy->now + 1, policy->settings.booking_lapse);
    lease->booking.due_at = lapses_at < request->ends_at ? lapses_at : request->ends_at;

    /* A lease that expires now is worth no warning. */
    const struct policy_lease *holder = booking_may_wait_for(policy, lease);
    if (!lease->stalled &&
        ((holder && holder->expires_at > policy->now) || request_outlook(policy, request, &refusal) != OUTLOOK_GOOD ||
         !tenant_may_have_more(policy, request, &refusal))) {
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
    } else if (lease_is_cut_short(lease) && policy->now >= lease->expires_at) {
        bookings_begin(policy); /* a booking that no longer needs these devices lets this lease go on */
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
