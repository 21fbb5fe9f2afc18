#include "daemon/policy/transition/lease.h"

#include "daemon/policy/model/busy.h"
#include "daemon/policy/model/deadline.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/vram.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/queues/waitlist.h"
#include "daemon/policy/transition/booking.h"
#include "daemon/policy/transition/handover.h"
#include "daemon/policy/transition/isolation.h"
#include "daemon/policy/transition/power.h"
#include "daemon/policy/transition/reservation.h"
#include "daemon/policy/transition/sharing.h"
#include "daemon/policy/transition/timeslice.h"
#include "daemon/policy/transition/waiting.h"

#include <assert.h>
#include <stddef.h>

static void take_devices(struct policy *policy, struct policy_lease *lease)
{
    TAILQ_INSERT_TAIL(&policy->granted, lease, link);
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct policy_device *device = &policy->devices[slot];
        device->lease_count++;
        policy->power[gpu_slot_of(slot)].owed |= lease_remembers_power(policy, lease, slot);
        /* After a restart, a lease that is ending may have a quarantined device. */
        if (!lease->outer_id && device->step != STEP_FAILED)
            device_take_lease(policy, device, lease);
    }
}

void lease_admit(struct policy *policy, struct policy_lease *lease, const struct device_set *devices)
{
    assert(lease->state == LEASE_WAITING && !lease->waitlist);
    FOR_EACH_DEVICE(slot, devices)
        assert(lease->outer_id || lease->adopts || device_is_free(&policy->devices[slot]) ||
               (request_kind(&lease->request)->passthrough && device_is_detached(&policy->devices[slot])) ||
               (lease->request.shared && device_is_shared(&policy->devices[slot])));
    lease->state = LEASE_ADMITTING;
    lease->inside = lease->stopped = lease->stalled = false;
    lease->devices = *devices;
    take_devices(policy, lease);
    if (lease->request.power_level)
        power_claim(policy, lease, lease->request.power_level);
    reservation_inner_changed(policy, lease);
    lease_operate(policy, lease, LEASE_ADMIT);
}

bool lease_operation_done(struct policy *policy, struct policy_lease *lease)
{
    lease->operation_under_way = false;
    if (lease->state != LEASE_ENDING)
        return true;
    lease_operate(policy, lease, LEASE_EVICT);
    return false;
}

void lease_refuse(struct policy *policy, struct policy_lease *lease, const struct refusal *refusal)
{
    lease->ending.kind = refusal->kind;
    policy_end(policy, lease, END_REFUSED, refusal->text);
}

void lease_refuse_as_busy(struct policy *policy, struct policy_lease *lease)
{
    struct refusal refusal = busy_refusal(policy, lease);

    lease_refuse(policy, lease, &refusal);
}

void lease_fail(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    lease->ending.kind = REFUSED_UNAVAILABLE;
    policy_end(policy, lease, END_REFUSED, failure);
}

void policy_admitted(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    struct refusal refusal;

    if (!lease_operation_done(policy, lease))
        return;
    /* The scheduler has not checked a lease that is inside a reservation. */
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (!device_can_begin_jobs(&policy->devices[slot], &refusal))
            failure = refusal.text;
    if (failure)
        lease_fail(policy, lease, failure);
    else if (lease->power_level)
        power_lock_start(policy, lease);
    else
        lease_open(policy, lease);
}

/* The lease is no longer among the granted. */
static void release_device(struct policy *policy, struct policy_device *device)
{
    assert(device->lease_count > 0);
    device->lease_count--;
    if (device->lease_count == 0 && device->step == STEP_EVICTING)
        device_start_handover(policy, device);
    slices_advance(policy, device);
}

static void put_back(struct policy *policy, struct policy_lease *lease)
{
    if (!lease_operation_done(policy, lease))
        return;
    TAILQ_REMOVE(&policy->granted, lease, link);
    power_release(policy, lease, false);
    FOR_EACH_DEVICE(slot, &lease->devices) {
        device_lose_lease(policy, &policy->devices[slot], lease);
        release_device(policy, &policy->devices[slot]);
    }
    lease->adopts = false;
    lease->devices = (struct device_set){0};
    lease->timeslice = (struct timeslice){0};
    lease->backfill = (struct backfill){0};
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->request.booked) {
        booking_join(policy, lease);
    } else if (!waitlist_join(policy, lease, true)) {
        TAILQ_INSERT_TAIL(&policy->granted, lease, link);
        lease_fail(policy, lease, "the daemon is out of memory: try again");
    }
}

bool policy_put_back_if_drained(struct policy *policy, struct policy_lease *lease)
{
    bool drained = false;

    FOR_EACH_DEVICE(slot, &lease->devices)
        drained |= policy->devices[slot].drained;
    /* A reservation has its devices until it ends, and so have the leases inside it. */
    if (!drained || lease->state != LEASE_ADMITTING || lease->outer_id || lease->was_active)
        return false;
    put_back(policy, lease);
    policy->review_due = true;
    return true;
}

void policy_device_unfit(struct policy *policy, struct policy_lease *lease, struct policy_device *device, bool occupied,
                         const char *reason)
{
    put_back(policy, lease);
    if (!occupied)
        policy_device_failed(policy, device, reason);
    else if (device->lease_count == 0)
        policy_scanned(policy, device, HOLDERS_FOREIGN, reason);
}

void lease_open(struct policy *policy, struct policy_lease *lease)
{
    assert(lease->state == LEASE_ADMITTING);
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct policy_device *device = &policy->devices[slot];
        if (lease->outer_id)
            continue;
        device->dirty_state = device->tenants_mixed || lease->adopts ? DIRTY_UNKNOWN : DIRTY_TENANT;
        device->vram =
            lease->adopts || vram_left_by_another(device, lease->request.tenant.id) ? DIRTY_UNKNOWN : DIRTY_TENANT;
        device->last_tenant = lease->request.tenant;
        device->last_lease_id = lease->id;
        device->awaiting_release = true;
        if (!device->facts.usable) { /* a VM has taken it as it is, from another driver */
            device->dirty_state = device->vram = DIRTY_UNKNOWN;
            device->absence = ABSENCE_VM;
        }
        device_due(policy, device, DEVICE_SAVE);
        policy->review_due |= !device_has_cleaner(device) && device_is_fenced(policy, device);
    }
    policy->schedule_due |= lease->request.shared;
    lease_operate(policy, lease, LEASE_OPEN);
}

void policy_opened(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    if (!lease_operation_done(policy, lease))
        return;
    if (failure) {
        lease_fail(policy, lease, failure);
        return;
    }
    if (lease->timeslice.sliced)
        slices_lease_began(policy, lease);
    lease->state = LEASE_ACTIVE;
    lease->was_active = true;
    lease->since = policy->now;
    lease->expires_at = request_expiry(&lease->request, policy->now);
    if (lease->backfill.ends_by && lease->expires_at > lease->backfill.ends_by) /* its admission was slow */
        lease->expires_at = lease->backfill.ends_by > policy->now ? lease->backfill.ends_by : policy->now;
    booking_note_overlap(policy, lease);
    policy->schedule_due |= lease->expires_at != NEVER && !device_set_empty(&policy->held); /* a gap may have opened */
    holder_reconsider(policy, lease);
    if (lease_is_user_wide(lease)) {
        lease->idle_since = policy->now;
        policy->review_due = true;
    }
    FOR_EACH_DEVICE(slot, &lease->devices) {
        isolation_settle(policy, &policy->devices[slot]);
        slices_advance(policy, &policy->devices[slot]);
    }
    lease_due(policy, lease, LEASE_SAVE);
    lease_due(policy, lease, LEASE_BEGAN);
    if (lease->power_lapsed)
        policy_power_lapsed(policy, lease);
}

bool policy_reopen(struct policy *policy, struct policy_lease *lease)
{
    if (lease->state != LEASE_ACTIVE || lease->operation_under_way)
        return false;
    lease->state = LEASE_ADMITTING;
    lease->timeslice = (struct timeslice){.sliced = lease->timeslice.sliced};
    lease_operate(policy, lease, LEASE_OPEN);
    return true;
}

static void forget(struct policy *policy, struct policy_lease *lease)
{
    assert(!lease->operation_under_way && !lease->waitlist);
    lease->state = LEASE_GONE;
    lease_due(policy, lease, LEASE_FORGET);
}

static void start_ending(struct policy *policy, struct policy_lease *lease)
{
    lease->state = LEASE_ENDING;
    lease_due(policy, lease, LEASE_CLOSE);
    FOR_EACH_DEVICE(slot, &lease->devices) {
        /* An adoption that never began has no claim on the processes there: they occupy the device again. */
        if (lease->adopts && !lease->was_active)
            policy->devices[slot].awaiting_release = false;
        device_lose_lease(policy, &policy->devices[slot], lease);
        slices_advance(policy, &policy->devices[slot]);
    }
    if (!lease->operation_under_way)
        lease_operate(policy, lease, LEASE_EVICT);
    policy->schedule_due = true;
    policy->review_due |= lease_is_user_wide(lease) && !TAILQ_EMPTY(&policy->inner_waitlists);
}

static void end_one(struct policy *policy, struct policy_lease *lease, enum end_cause cause, const char *reason)
{
    if (lease->state >= LEASE_ENDING)
        return;
    lease->cause = cause;
    reason_set(lease->ending.text, sizeof(lease->ending.text), reason);
    lease_due(policy, lease, LEASE_SAVE);
    lease_due(policy, lease, LEASE_ENDED);
    if (lease->state == LEASE_WAITING) {
        if (lease->request.booked)
            booking_leave(policy, lease);
        else
            waitlist_leave(policy, lease);
        forget(policy, lease);
    } else {
        start_ending(policy, lease);
    }
}

void policy_end(struct policy *policy, struct policy_lease *lease, enum end_cause cause, const char *reason)
{
    struct policy_lease *inner;

    end_one(policy, lease, cause, reason);
    if (lease_is_user_wide(lease))
        TAILQ_FOREACH(inner, &policy->granted, link)
            if (inner->outer_id && device_set_overlaps(&inner->devices, &lease->devices) &&
                lease->state == LEASE_ENDING)
                end_one(policy, inner, cause, reason);
}

void policy_evicted(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    assert(lease->state == LEASE_ENDING);
    lease->operation_under_way = false;
    if (lease->timeslice.sliced)
        slices_lease_ends(policy, lease);
    TAILQ_REMOVE(&policy->granted, lease, link);
    power_release(policy, lease, !failure);
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct policy_device *device = &policy->devices[slot];
        /* An inner lease's trouble is met again at its reservation's hand-over. */
        if (failure && !lease->outer_id)
            policy_device_failed(policy, device, failure);
        release_device(policy, device);
    }
    reservation_inner_changed(policy, lease);
    policy->schedule_due |= lease->outer_id != 0;
    forget(policy, lease);
}

void policy_extend(struct policy *policy, struct policy_lease *lease, uint64_t by)
{
    lease->expires_at = time_after(lease->expires_at, by);
    lease->expiry_warned = false;
    lease->booking.cut_by = 0;
    policy->schedule_due |= !device_set_empty(&policy->held); /* a gap may have grown */
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->idle_since != NEVER) {
        lease->idle_since = policy->now;
        lease->reclaim_at = NEVER;
    }
}

void policy_limits_changed(struct policy *policy, struct policy_lease *lease)
{
    if (lease->state == LEASE_GONE)
        return;
    if (booking_is_pending(lease))
        booking_review(policy, lease);
    else if (lease->state == LEASE_WAITING && !lease->request.limits_unsure &&
             lease->request.duration > lease->request.max_duration)
        waitlist_set_duration(policy, lease, lease->request.max_duration);
    lease_due(policy, lease, LEASE_SAVE);
    policy->review_due = true;
}

void policy_lease_timer(struct policy *policy, struct policy_lease *lease)
{
    lease_due(policy, lease, LEASE_SAVE);
    if (booking_is_pending(lease) || lease->state == LEASE_ACTIVE)
        booking_timer(policy, lease);
    if (booking_is_pending(lease))
        return;
    if (lease->state == LEASE_WAITING && policy->now >= lease->request.give_up_at) {
        lease_refuse_as_busy(policy, lease);
    } else if (lease->state == LEASE_WAITING) {
        waiter_timer(policy, lease);
    } else if (lease->state == LEASE_ACTIVE && policy->now >= lease->expires_at) {
        policy_end(policy, lease, END_EXPIRED,
                   lease_is_cut_short(lease) ? "the user who booked its GPU has come for it" : "its time ran out");
    } else if (lease->state == LEASE_ACTIVE) {
        if (policy->now >= lease_warning_time(policy, lease)) {
            lease->expiry_warned = true;
            lease_due(policy, lease, LEASE_WARN_EXPIRY);
        }
        holder_timer(policy, lease);
        reservation_timer(policy, lease);
    }
}

static bool is_anothers(const struct policy_device *device, const struct policy_lease *lease)
{
    return device->lease && !(device_is_shared(device) && lease->request.shared);
}

static bool has_failed_device(const struct policy *policy, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (policy->devices[slot].step == STEP_FAILED)
            return true;
    return false;
}

static bool devices_can_return_to(const struct policy *policy, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices) {
        const struct policy_device *device = &policy->devices[slot];
        if ((!device->facts.usable && !lease_outlasts_driver(lease)) ||
            (lease->outer_id ? !device->lease : is_anothers(device, lease)))
            return false;
    }
    return !has_failed_device(policy, lease);
}

bool policy_restore_lease(struct policy *policy, struct policy_lease *lease)
{
    int power_level = lease->power_level;

    lease->power_level = 0;
    /* The last daemon stored the device as unfit, and died before it stored the lease as waiting again. */
    if (lease->state == LEASE_ADMITTING && !lease->outer_id && has_failed_device(policy, lease)) {
        lease->state = LEASE_WAITING;
        lease->adopts = false;
        lease->devices = (struct device_set){0};
        lease->timeslice = (struct timeslice){0};
        lease->backfill = (struct backfill){0};
    }
    if (booking_is_pending(lease)) {
        booking_join(policy, lease);
        return true;
    }
    if (lease->state == LEASE_WAITING) {
        lease_due(policy, lease, LEASE_SAVE);
        return waitlist_join(policy, lease, false);
    }
    bool whole = devices_can_return_to(policy, lease);
    if (!whole)
        FOR_EACH_DEVICE(slot, &lease->devices)
            if (!lease->outer_id && is_anothers(&policy->devices[slot], lease))
                device_set_remove(&lease->devices, slot);
    take_devices(policy, lease);
    if (power_level)
        power_claim(policy, lease, power_level);
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->state == LEASE_ENDING)
        start_ending(policy, lease);
    else if (!whole)
        end_one(policy, lease, END_GPU_LOST, "its GPU or its reservation went away while the daemon was down");
    else if (lease->state == LEASE_ADMITTING)
        lease_operate(policy, lease, LEASE_ADMIT);
    else
        lease_due(policy, lease, LEASE_CHECK_USAGE);
    return true;
}
