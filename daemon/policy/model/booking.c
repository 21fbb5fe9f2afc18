#include "daemon/policy/model/booking.h"

#include "common/base/quantity.h"
#include "daemon/policy/model/describe.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/neighbours.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/vram.h"

#include <stddef.h>

struct device_set devices_booked_by(const struct policy *policy, uint64_t time)
{
    const struct policy_lease *booking;
    struct device_set booked = {0};

    TAILQ_FOREACH(booking, &policy->bookings, link) {
        if (booking->request.starts_at > time)
            break;
        booked = device_set_either(&booked, &booking->request.named);
    }
    return booked;
}

const struct policy_lease *booking_next(const struct policy *policy, const struct device_set *devices, uint64_t from,
                                        uint64_t tenant_id)
{
    const struct policy_lease *booking;

    TAILQ_FOREACH(booking, &policy->bookings, link)
        if (booking->request.starts_at >= from && booking->request.tenant.id != tenant_id &&
            device_set_overlaps(&booking->request.named, devices))
            return booking;
    return NULL;
}

uint64_t request_expiry(const struct request *request, uint64_t start)
{
    uint64_t expiry = time_after(start, request->duration);

    if (request->ends_at && request->ends_at < expiry)
        expiry = request->ends_at;
    return expiry > start ? expiry : start;
}

struct device_set devices_booked_against(const struct policy *policy, const struct request *request)
{
    const struct policy_lease *booking;
    struct device_set booked = {0};
    uint64_t until = request_expiry(request, policy->now);
    uint64_t soon = time_after(policy->now, policy->settings.warn_before);

    if (request->impatient || request->parent_id || request_kind(request)->lifetime != LIFETIME_PROCESS)
        return booked;
    if (request->duration >= request->max_duration && soon < until)
        until = soon;
    TAILQ_FOREACH(booking, &policy->bookings, link) {
        if (booking->request.starts_at >= until)
            break;
        if (booking->request.tenant.id != request->tenant.id && booking->request.ends_at < request->give_up_at)
            booked = device_set_either(&booked, &booking->request.named);
    }
    return booked;
}

/* Until when a granted lease's tenant has asked to keep its devices, or 0. A job that may merely run for as long as
 * MaxDuration= allows says nothing of its length, and must not keep the coming days from being booked. */
static uint64_t claimed_until(const struct policy *policy, const struct policy_lease *lease)
{
    const struct request *request = &lease->request;
    uint64_t expiry = lease->was_active ? lease->expires_at : request_expiry(request, policy->now);
    bool asked = request_kind(request)->lifetime == LIFETIME_RELEASE || request->duration < request->max_duration;

    return asked && expiry != NEVER && !lease->outer_id && lease->state < LEASE_ENDING ? expiry : 0;
}

struct claims {
    struct device_set devices;
    uint64_t first_end;
    struct clash latest;
};

static void add_claim(struct claims *claims, const struct policy_lease *lease, const struct device_set *devices,
                      uint64_t from, uint64_t until)
{
    claims->devices = device_set_either(&claims->devices, devices);
    if (until < claims->first_end)
        claims->first_end = until;
    if (!claims->latest.with || from > claims->latest.from)
        claims->latest = (struct clash){.with = lease, .from = from, .until = until};
}

/* What is booked or reserved among the devices between two times, by one owner or with NO_TENANT by all. */
static struct claims claims_between(const struct policy *policy, const struct device_set *among, uint64_t owner,
                                    uint64_t from, uint64_t until)
{
    struct claims claims = {.first_end = NEVER};
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (claimed_until(policy, lease) > from && device_set_overlaps(&lease->devices, among) &&
            (owner == NO_TENANT || owner == lease->request.owner))
            add_claim(&claims, lease, &lease->devices, lease->since, claimed_until(policy, lease));
    TAILQ_FOREACH(lease, &policy->bookings, link) {
        const struct request *other = &lease->request;

        if (other->starts_at >= until)
            break;
        if (other->ends_at > from && device_set_overlaps(&other->named, among) &&
            (owner == NO_TENANT || owner == other->owner))
            add_claim(&claims, lease, &other->named, other->starts_at, other->ends_at);
    }
    return claims;
}

static bool fits_max_devices(const struct policy *policy, const struct request *request, uint64_t time,
                             struct refusal *refusal)
{
    struct device_set all = devices_booked_by(policy, time); /* an unplugged GPU may be back by then */
    all = device_set_either(&all, &policy->listed);

    struct claims own = claims_between(policy, &all, request->owner, time, time + 1);
    unsigned count = device_set_count(&own.devices);

    if (count + request_size(request) <= request->max_devices)
        return true;
    return refuse(refusal, REFUSED_DENIED,
                  "%s has booked or reserved %u GPU%s during that time, and may have %u at once (MaxGPUs=): choose "
                  "another time",
                  request->tenant.name, count, count == 1 ? "" : "s", request->max_devices);
}

static bool is_within_numbers(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    const struct policy_lease *other;
    unsigned all = 0;
    unsigned own = 0;

    TAILQ_FOREACH(other, &policy->bookings, link) {
        all++;
        own += other->request.owner == request->owner;
    }
    if (policy->settings.max_bookings == 0)
        return refuse(refusal, REFUSED_DENIED,
                      "this host takes no bookings (MaxBookings=0): reserve when the time comes");
    if (own >= policy->settings.max_bookings)
        return refuse(
            refusal, REFUSED_DENIED,
            "%s has %u booking%s and may have no more (MaxBookings=): `gpuvalet release --lease ID` cancels one",
            request->tenant.name, own, own == 1 ? "" : "s");
    if (all >= BOOKINGS_MAX)
        return refuse(refusal, REFUSED_BUSY, "this host has %d bookings, which is all that it keeps: try later",
                      BOOKINGS_MAX);
    return true;
}

bool booking_is_allowed(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    const struct policy_lease *other;

    if (!is_within_numbers(policy, request, refusal))
        return false;
    if (request->starts_at > time_after(policy->now, policy->settings.book_ahead))
        return refuse(
            refusal, REFUSED_DENIED, "a booking may start %s from now at most (BookAhead=), and this is %s away",
            duration_format(policy->settings.book_ahead).text, duration_format(request->starts_at - policy->now).text);
    if (request->duration > request->max_duration)
        return refuse(refusal, REFUSED_DENIED, "%s may lease for %s at most (MaxDuration=), and asked for %s",
                      request->tenant.name, duration_format(request->max_duration).text,
                      duration_format(request->duration).text);
    if (request_outlook(policy, request, refusal) != OUTLOOK_GOOD ||
        !fits_max_devices(policy, request, request->starts_at, refusal))
        return false;
    /* The owner's count rises only where another of their bookings starts. */
    TAILQ_FOREACH(other, &policy->bookings, link)
        if (other->request.owner == request->owner && other->request.starts_at > request->starts_at &&
            other->request.starts_at < request->ends_at &&
            !fits_max_devices(policy, request, other->request.starts_at, refusal))
            return false;
    return true;
}

static bool may_outlast(const struct policy_lease *lease, uint64_t time)
{
    return lease->state < LEASE_ENDING && !lease->outer_id && lease->expires_at > time;
}

bool booking_pick(const struct policy *policy, const struct request *request, struct device_set *picked)
{
    struct device_set unclaimed = request_suitable(policy, request, &policy->listed);
    struct claims claims = claims_between(policy, &unclaimed, NO_TENANT, request->starts_at, request->ends_at);
    const struct policy_lease *lease;

    unclaimed = device_set_without(&unclaimed, &claims.devices);

    struct device_set certain = unclaimed;
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (may_outlast(lease, request->starts_at))
            certain = device_set_without(&certain, &lease->devices);
    return request_pick(policy, request, &certain, picked) || request_pick(policy, request, &unclaimed, picked);
}

struct clash booking_clash(const struct policy *policy, const struct request *request)
{
    struct device_set suitable = request_suitable(policy, request, &policy->listed);
    struct clash clash = claims_between(policy, &suitable, NO_TENANT, request->starts_at, request->ends_at).latest;
    struct device_set picked;

    for (clash.free_at = request->starts_at; clash.free_at != NEVER;) {
        struct claims claims =
            claims_between(policy, &suitable, NO_TENANT, clash.free_at, time_after(clash.free_at, request->duration));
        struct device_set unclaimed = device_set_without(&suitable, &claims.devices);

        if (request_pick(policy, request, &unclaimed, &picked))
            break;
        clash.free_at = claims.first_end;
    }
    return clash;
}

const struct policy_lease *booking_may_wait_for(const struct policy *policy, const struct policy_lease *booking)
{
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease != booking && may_outlast(lease, booking->request.starts_at) &&
            device_set_overlaps(&lease->devices, &booking->request.named))
            return lease;
    return NULL;
}

static struct device_set free_for(const struct policy *policy, const struct request *request)
{
    struct device_set free = request_suitable(policy, request, &policy->listed);

    FOR_EACH_DEVICE(slot, &free)
        if (!device_is_free(&policy->devices[slot]) || vram_bars(policy, slot, request->tenant.id) ||
            handles_bar(policy, slot, request, true) || (request->power_level && !power_is_free(policy, slot)))
            device_set_remove(&free, slot);
    return free;
}

bool booking_can_begin(const struct policy *policy, const struct policy_lease *booking, struct device_set *devices)
{
    const struct request *request = &booking->request;
    const struct policy_lease *other;
    struct device_set free = free_for(policy, request);
    bool worth_waiting = true;

    if (!tenant_may_have_more(policy, request, NULL) || tenant_is_leaving(policy, request))
        return false;
    if (request_pick(policy, request, &free, devices))
        return true;
    FOR_EACH_DEVICE(slot, &request->named)
        worth_waiting &= device_set_has(&free, slot) ||
                         (device_is_nearly_free(&policy->devices[slot]) && !device_is_free(&policy->devices[slot]));
    if (!request->movable || worth_waiting)
        return false;

    struct request anywhere = *request;
    anywhere.named = (struct device_set){0};
    free = free_for(policy, &anywhere);
    TAILQ_FOREACH(other, &policy->bookings, link)
        if (other != booking && other->request.starts_at < request->ends_at)
            free = device_set_without(&free, &other->request.named);
    return request_pick(policy, &anywhere, &free, devices);
}

bool booking_has_clear_way(const struct policy *policy, const struct policy_lease *booking)
{
    const struct request *request = &booking->request;
    const struct policy_lease *lease;
    struct refusal refusal;

    if (request_outlook(policy, request, &refusal) != OUTLOOK_GOOD || !tenant_may_have_more(policy, request, NULL))
        return false;
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->state < LEASE_ENDING && !lease->outer_id && lease->booking.cut_by != booking->id &&
            device_set_overlaps(&lease->devices, &request->named))
            return false;
    FOR_EACH_DEVICE(slot, &request->named) {
        const struct policy_device *device = &policy->devices[slot];
        const struct policy_lease *power_holder = policy->power[gpu_slot_of(slot)].holder;

        if ((!device->lease && !device_is_free(device) && !device_is_nearly_free(device)) ||
            vram_bars(policy, slot, request->tenant.id) || handles_bar(policy, slot, request, false) ||
            (request->power_level && power_holder && power_holder->booking.cut_by != booking->id))
            return false;
    }
    return true;
}

bool booking_is_awaited(const struct policy *policy, const struct policy_lease *booking)
{
    const struct waitlist *waitlist;
    const struct policy_lease *lease;

    TAILQ_FOREACH(waitlist, &policy->waitlists, link)
        TAILQ_FOREACH(lease, &waitlist->waiting, link) {
            const struct request *request = &lease->request;
            struct device_set elsewhere = device_set_without(&request->named, &booking->request.named);

            if (request->tenant.id == booking->request.tenant.id && !request->impatient && !lease->stopped &&
                !lease_is_user_wide(lease) && device_set_empty(&elsewhere) &&
                request_size(request) <= request_size(&booking->request))
                return true;
        }
    return false;
}

bool bookings_allow_extension(const struct policy *policy, const struct policy_lease *lease, uint64_t by,
                              struct refusal *refusal)
{
    const struct policy_lease *booking = booking_next(policy, &lease->devices, 0, lease->request.tenant.id);
    char gpus[REASON_SIZE / 4];

    if (lease->outer_id || !booking || time_after(lease->expires_at, by) <= booking->request.starts_at)
        return true;

    const char *name = name_told_to(&lease->request, &booking->request.tenant);
    struct device_set booked = device_set_both(&lease->devices, &booking->request.named);
    uint64_t room = booking->request.starts_at > lease->expires_at ? booking->request.starts_at - lease->expires_at : 0;
    devices_describe(policy, &booked, gpus, sizeof(gpus));
    if (room < 1000)
        return refuse(refusal, REFUSED_BUSY,
                      "%s has booked %s from the end of this lease: reserve another GPU or a later time", name, gpus);
    /* Rounded down to what duration_format shows exactly, so that the advice can be followed. */
    room -= room % (room < 600000 ? 1000 : room < 86400000 ? 60000 : 3600000);
    return refuse(refusal, REFUSED_BUSY, "%s has booked %s after this lease, which can be extended by %s at most", name,
                  gpus, duration_format(room).text);
}

uint64_t booking_lapses_at(const struct policy *policy, const struct policy_lease *lease)
{
    return lease->request.booked && !lease->booking.taken_up ? time_after(lease->since, policy->settings.booking_lapse)
                                                             : NEVER;
}
