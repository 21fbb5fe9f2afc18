#include "daemon/policy/scheduler/offer.h"

#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/neighbours.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/sharing.h"
#include "daemon/policy/model/vram.h"
#include "daemon/policy/queues/waitlist.h"
#include "daemon/policy/scheduler/backfill.h"
#include "daemon/policy/transition/lease.h"
#include "daemon/policy/transition/waiting.h"

#include <stddef.h>

struct offer {
    struct device_set free;
    struct device_set nearly_free;
    struct device_set shared; /* leased, and not kept for a request further ahead */
    struct gaps *gaps;
};

static struct device_set with_power(const struct policy *policy, const struct request *request,
                                    struct device_set suitable, bool now)
{
    if (request->power_level)
        FOR_EACH_DEVICE(slot, &suitable) {
            const struct policy_lease *holder = policy->power[gpu_slot_of(slot)].holder;
            if (now ? !power_is_free(policy, slot) : holder && holder->state != LEASE_ENDING)
                device_set_remove(&suitable, slot);
        }
    return suitable;
}

static void set_aside(struct device_set *offered, const struct device_set *suitable, unsigned *wanted)
{
    struct device_set useful = device_set_both(offered, suitable);

    FOR_EACH_DEVICE(slot, &useful) {
        if (*wanted == 0)
            return;
        device_set_remove(offered, slot);
        --*wanted;
    }
}

/* A pod's later containers join its first, whoever waits, unless that would stretch MaxDuration=. */
static struct device_set joinable_devices(const struct policy *policy, const struct policy_lease *lease,
                                          const struct offer *offer)
{
    const struct request *request = &lease->request;

    if (!request->shared || lease->stalled || tenant_is_blocked(policy, request, NULL))
        return (struct device_set){0};
    struct device_set joinable = sharing_joinable(
        policy, request,
        request_kind(request)->pod && request->max_duration == NEVER ? &policy->listed : &offer->shared);
    return request_suitable(policy, request, &joinable);
}

static bool could_have_soon(const struct policy *policy, const struct request *request, struct device_set unleased,
                            const struct device_set *joinable, bool may_grow)
{
    struct device_set picked;

    FOR_EACH_DEVICE(slot, joinable)
        if (may_grow || policy->devices[slot].lease->request.tenant.id == request->tenant.id)
            device_set_add(&unleased, slot);
    unleased = with_power(policy, request, unleased, false);
    return request_pick(policy, request, &unleased, &picked);
}

/* Removes the partitions that their neighbours bar the request from, and returns them. */
static struct device_set drop_barred(const struct policy *policy, const struct request *request,
                                     struct device_set *devices, bool now)
{
    struct device_set barred = {0};

    FOR_EACH_DEVICE(slot, devices)
        if (vram_bars(policy, slot, request->tenant.id) || handles_bar(policy, slot, request, now))
            device_set_add(&barred, slot);
    *devices = device_set_without(devices, &barred);
    return barred;
}

/* The request needs this whole GPU to fall idle, which new leases of its other partitions could put off for ever. */
static void set_gpu_aside(const struct policy *policy, struct offer *offer, unsigned slot)
{
    struct device_set devices = devices_of_gpu(policy, slot);

    offer->free = device_set_without(&offer->free, &devices);
    offer->shared = device_set_without(&offer->shared, &devices);
}

/* Records that the devices which have left the offer, out of `were_free`, are held for the lease. */
static struct device_set note_holds(struct policy *policy, const struct policy_lease *lease, const struct offer *offer,
                                    const struct device_set *were_free)
{
    struct device_set held = device_set_without(were_free, &offer->free);

    FOR_EACH_DEVICE(slot, &held)
        policy->devices[slot].held_for = lease;
    policy->held = device_set_either(&policy->held, &held);
    return held;
}

/* Admits the lease, or keeps the devices for it while its client is checked. True in the first case. */
static bool grant(struct policy *policy, struct policy_lease *lease, struct offer *offer,
                  const struct device_set *picked)
{
    if (!waiter_confirm(policy, lease)) {
        struct device_set were_free = offer->free;

        offer->free = device_set_without(&offer->free, picked);
        offer->shared = device_set_without(&offer->shared, picked);
        offer->gaps->devices = device_set_without(&offer->gaps->devices, picked);
        note_holds(policy, lease, offer, &were_free);
        return false;
    }
    lease->backfill = gaps_terms(policy, offer->gaps, picked);
    /* A loan must not cost its owner's earlier requests their turn. */
    if (!lease->backfill.ends_by || lease == TAILQ_FIRST(&lease->waitlist->waiting))
        waitlist_end_turn(policy, lease->waitlist);
    waitlist_leave(policy, lease);
    lease_admit(policy, lease, picked);
    return true;
}

/* The devices that a request could have at once. */
struct choice {
    struct device_set free, free_or_lent, joinable;
    bool may_grow;
};

static bool pick_without(const struct policy *policy, const struct request *request, const struct choice *choice,
                         const struct device_set *avoided, struct device_set *picked)
{
    struct device_set free = device_set_without(&choice->free, avoided);
    struct device_set free_or_lent = device_set_without(&choice->free_or_lent, avoided);
    struct device_set joinable = device_set_without(&choice->joinable, avoided);

    if (request->shared)
        return sharing_pick(policy, request, &joinable, choice->may_grow ? &free : NULL, picked);
    return request_pick(policy, request, &free, picked) || request_pick(policy, request, &free_or_lent, picked);
}

/* Picks the devices on which the request runs longest before a booking. Returns false if there are none, and also if
 * a hand-over under way will give it devices with no booking in the way: `suitable` then keeps only such devices. */
static bool pick_around_bookings(const struct policy *policy, const struct request *request,
                                 const struct choice *choice, const struct offer *offer, struct device_set *suitable,
                                 struct device_set *picked)
{
    uint64_t expiry = request_expiry(request, policy->now);
    const struct policy_lease *booking;
    struct device_set avoided = {0};
    struct device_set better;

    if (!pick_without(policy, request, choice, &avoided, picked))
        return false;
    for (;; *picked = better) {
        booking = booking_next(policy, picked, 0, NO_TENANT);
        if (!booking || booking->request.starts_at >= expiry)
            return true;
        avoided = devices_booked_by(policy, booking->request.starts_at);
        if (!pick_without(policy, request, choice, &avoided, &better))
            break;
    }
    avoided = devices_booked_by(policy, expiry - 1);

    struct device_set soon = with_power(policy, request, device_set_both(suitable, &offer->nearly_free), false);
    soon = device_set_either(&soon, &choice->free);
    soon = device_set_without(&soon, &avoided);
    if (request->shared || !request_pick(policy, request, &soon, &better))
        return true;
    *suitable = soon;
    return false;
}

/* Admits the lease, refuses it, or takes out of the offer what it waits for. True when the lease has left its
 * waitlist, which may have been freed. */
static bool consider(struct policy *policy, struct policy_lease *lease, struct offer *offer)
{
    const struct request *request = &lease->request;
    struct device_set gaps = gaps_open_to(policy, offer->gaps, request);
    struct device_set offered = device_set_either(&offer->free, &offer->nearly_free);
    struct device_set joinable = joinable_devices(policy, lease, offer);
    struct device_set suitable = {0};
    struct device_set picked;
    bool may_grow = !lease->stalled && tenant_may_have_more(policy, request, NULL);

    offered = device_set_either(&offered, &offer->shared);
    offered = device_set_either(&offered, &gaps);
    struct device_set booked = devices_booked_against(policy, request);
    offered = device_set_without(&offered, &booked);
    joinable = device_set_without(&joinable, &booked);
    if (may_grow)
        suitable = request_suitable(policy, request, &offered);
    struct device_set soon = device_set_without(&suitable, &offer->shared);
    struct device_set barred = drop_barred(policy, request, &suitable, true);
    drop_barred(policy, request, &joinable, true);
    struct choice choice = {.free = with_power(policy, request, device_set_both(&suitable, &offer->free), true),
                            .free_or_lent = with_power(policy, request, device_set_both(&suitable, &gaps), true),
                            .joinable = with_power(policy, request, joinable, true),
                            .may_grow = may_grow};
    choice.free_or_lent = device_set_either(&choice.free_or_lent, &choice.free);
    if (pick_around_bookings(policy, request, &choice, offer, &suitable, &picked) &&
        !tenant_is_leaving(policy, request) && !request_waits_for_unbind(policy, request))
        return grant(policy, lease, offer, &picked);
    if (request->impatient)
        drop_barred(policy, request, &soon, false);
    if (request->impatient && !could_have_soon(policy, request, soon, &joinable, may_grow)) {
        lease_refuse_as_busy(policy, lease);
        return true;
    }
    FOR_EACH_DEVICE(slot, &offer->shared)
        if (sharing_has_enough(policy, request, slot))
            device_set_remove(&suitable, slot); /* the request waits only for its own user */
    unsigned wanted = request_size(request);
    struct device_set were_free = offer->free;
    set_aside(&offer->free, &suitable, &wanted);
    set_aside(&offer->nearly_free, &suitable, &wanted);
    set_aside(&offer->shared, &suitable, &wanted); /* or new shared leases could keep a device for ever */
    if (wanted > 0 && !device_set_empty(&barred))
        set_gpu_aside(policy, offer, device_set_next(&barred, 0));

    struct device_set held = note_holds(policy, lease, offer, &were_free);
    if (!device_set_empty(&held) && policy->waiting_count > 1) {
        gaps_add(policy, offer->gaps, lease, &held);
        waiter_watch(policy, lease);
    }
    return false;
}

/* No device is left for a request that waits its turn. */
static bool is_spent(const struct policy *policy, const struct offer *offer)
{
    return device_set_empty(&offer->free) && device_set_empty(&offer->shared) && policy->impatient_count == 0;
}

static bool may_concern(const struct policy *policy, const struct policy_lease *lease, const struct offer *offer,
                        const struct device_set *offered)
{
    return !lease->stopped && (!is_spent(policy, offer) || lease->request.duration <= offer->gaps->longest) &&
           (request_wants_any(&lease->request) || device_set_overlaps(&lease->request.named, offered));
}

static bool concerns_older_waiters(const struct policy *policy, const struct device_set *offered)
{
    const struct policy_lease *newest = policy->newest_waiter;

    if (policy->demand.for_any > (newest && request_wants_any(&newest->request)))
        return true;
    FOR_EACH_DEVICE(slot, offered)
        if (policy->demand.for_device[slot] > (newest && device_set_has(&newest->request.named, slot)))
            return true;
    return false;
}

void offer_devices(struct policy *policy)
{
    struct gaps gaps;
    struct offer offer = {.gaps = &gaps};
    uint64_t shortest = NEVER;
    struct waitlist *waitlist;
    struct policy_lease *lease;

    waitlists_drop_holds(policy);
    if (TAILQ_EMPTY(&policy->waitlists))
        return;
    gaps.devices = (struct device_set){0};
    gaps.longest = 0;
    struct device_set devices = devices_booked_by(policy, policy->now);
    devices = device_set_either(&devices, &policy->exclusive);
    devices = device_set_without(&policy->listed, &devices);
    FOR_EACH_DEVICE(slot, &devices) {
        if (device_is_free(&policy->devices[slot]) ||
            (policy->demand.for_device[slot] && device_is_detached(&policy->devices[slot])))
            device_set_add(&offer.free, slot);
        else if (device_is_nearly_free(&policy->devices[slot]))
            device_set_add(&offer.nearly_free, slot);
        else if (device_is_shared(&policy->devices[slot]))
            device_set_add(&offer.shared, slot);
    }
    struct device_set offered = device_set_either(&offer.free, &offer.nearly_free);
    offered = device_set_either(&offered, &offer.shared);
    if (!concerns_older_waiters(policy, &offered)) {
        if (policy->newest_waiter && !policy->newest_waiter->stopped)
            consider(policy, policy->newest_waiter, &offer);
        return;
    }
    TAILQ_FOREACH(waitlist, &policy->waitlists, link)
        TAILQ_FOREACH(lease, &waitlist->waiting, link) {
            if (is_spent(policy, &offer) && !gaps_may_be_filled(policy, &gaps))
                return;
            if (is_spent(policy, &offer) && gaps_were_tried(policy, &gaps)) {
                if (policy->newest_waiter && may_concern(policy, policy->newest_waiter, &offer, &offered))
                    consider(policy, policy->newest_waiter, &offer);
                return;
            }
            if (may_concern(policy, lease, &offer, &offered) && consider(policy, lease, &offer))
                return; /* waitlist_leave has asked for another pass */
            if (lease->request.duration < shortest && request_may_backfill(&lease->request))
                shortest = lease->request.duration;
        }
    gaps_note_tried(policy, &gaps);
    /* The shortest request may have left since the bound was set, and later passes need not walk the line for it. */
    if (shortest != NEVER)
        policy->demand.shortest = shortest;
}
