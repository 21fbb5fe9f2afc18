#include "daemon/report/describe_wait.h"

#include "common/base/calendar.h"
#include "common/base/quantity.h"
#include "common/base/text.h"
#include "daemon/loop/wall_clock.h"
#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/limits.h"
#include "daemon/policy/model/refusal.h"

#include <string.h>

enum {
    HOLDERS_NAMED = 3
};

/* Begins a clause with the devices as its subject: "GPU 0 is", "GPUs 0, 1 are". */
static void begin_clause(struct wait_text *wait, const struct policy *policy, const struct device_set *devices)
{
    enum {
        DEVICES_NAMED = 8
    };
    unsigned count = device_set_count(devices);
    char names[REASON_SIZE / 4];

    if (count > DEVICES_NAMED)
        TEXT_FORMAT(names, "%u GPUs", count);
    else
        devices_describe(policy, devices, names, sizeof(names));
    TEXT_APPEND(wait->text, "%s%s %s ", wait->text[0] ? "; " : "", names, count == 1 ? "is" : "are");
}

/* A lease that is being admitted has no expiry yet. */
static uint64_t expiry_of(const struct policy *policy, const struct policy_lease *lease)
{
    return lease->was_active ? lease->expires_at : request_expiry(&lease->request, policy->now);
}

/* Of the leases on these devices, the one that expires first; or NULL. */
static const struct policy_lease *first_to_leave(const struct policy *policy, const struct device_set *devices)
{
    const struct policy_lease *first = NULL;
    const struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (!lease->outer_id && lease->state < LEASE_ENDING && device_set_overlaps(&lease->devices, devices) &&
            (!first || expiry_of(policy, lease) < expiry_of(policy, first)))
            first = lease;
    return first;
}

/* A shared device is free only when the last of its leases has ended. */
static uint64_t leased_until(const struct policy *policy, const struct device_set *devices)
{
    const struct policy_lease *lease;
    uint64_t until = 0;

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (!lease->outer_id && lease->state < LEASE_ENDING && device_set_overlaps(&lease->devices, devices) &&
            expiry_of(policy, lease) > until)
            until = expiry_of(policy, lease);
    return until;
}

static void explain_holders(struct wait_text *wait, const struct policy *policy, const struct request *request,
                            struct device_set devices)
{
    const struct policy_lease *holder;

    for (unsigned named = 0; (holder = first_to_leave(policy, &devices)); named++) {
        struct device_set its = device_set_both(&holder->devices, &devices);
        uint64_t until = leased_until(policy, &its);

        if (named == HOLDERS_NAMED) {
            TEXT_APPEND(wait->text, "; more are leased");
            return;
        }
        /* One clause covers a sweep of jobs with no time limit. */
        FOR_EACH_DEVICE(slot, &devices) {
            const struct policy_lease *other = policy->devices[slot].lease;
            if (other && other->request.tenant.id == holder->request.tenant.id && expiry_of(policy, other) == until)
                device_set_add(&its, slot);
        }
        begin_clause(wait, policy, &its);
        TEXT_APPEND(wait->text, "leased to %s", name_told_to(request, &holder->request.tenant));
        if (until == NEVER)
            TEXT_APPEND(wait->text, " with no time limit");
        else if (until > policy->now)
            TEXT_APPEND(wait->text, " until %s (%s left)", time_format(wall_time(until), wall_time(policy->now)).text,
                        duration_format((until - policy->now + 999) / 1000 * 1000).text);
        devices = device_set_without(&devices, &its);
    }
}

/* Fills in `why` and returns true if something other than the line keeps the request from this ready device. */
static bool find_obstacle(const struct policy *policy, const struct request *request, unsigned slot,
                          struct refusal *why)
{
    const struct policy_lease *power_holder = policy->power[gpu_slot_of(slot)].holder;
    struct device_set alone = {0};

    device_set_add(&alone, slot);

    const struct policy_lease *booking = booking_next(policy, &alone, 0, NO_TENANT);
    if (!request_suits(policy, request, slot, why) || !tenant_may_have_more(policy, request, why))
        return true;
    if (booking && booking->request.starts_at <= policy->now)
        return !refuse(why, REFUSED_BUSY, "booked by %s", name_told_to(request, &booking->request.tenant));
    struct device_set booked = devices_booked_against(policy, request);
    if (booking && device_set_has(&booked, slot))
        return !refuse(why, REFUSED_BUSY,
                       "this job would run into a booking (a shorter --for may fit, and --wait 0 starts it anyway)");
    if (vram_bars(policy, slot, request->tenant.id) || handles_bar(policy, slot, request, true))
        return !refuse(why, REFUSED_BUSY, "this kernel cannot keep it apart from a partition beside it that is in use");
    if (request->power_level && power_holder)
        return !refuse(why, REFUSED_BUSY, "%s holds its stable power state",
                       name_told_to(request, &power_holder->request.tenant));
    return false;
}

static struct device_set ready_devices(const struct policy *policy, const struct request *request)
{
    const struct device_set *pool = device_set_empty(&request->named) ? &policy->pool : &request->named;
    struct device_set ready = device_set_without(pool, &policy->exclusive);

    FOR_EACH_DEVICE(slot, &ready)
        if (!device_is_free(&policy->devices[slot]))
            device_set_remove(&ready, slot);
    return ready;
}

/* Explains the first of the ready devices that has an obstacle, and takes all such devices out of `ready`. */
static void explain_ready(struct wait_text *wait, const struct policy *policy, const struct request *request,
                          struct device_set *ready)
{
    struct device_set alike = {0};
    struct refusal first = {0};
    struct refusal why;

    FOR_EACH_DEVICE(slot, ready) {
        if (!find_obstacle(policy, request, slot, &why))
            continue;
        device_set_remove(ready, slot);
        if (!first.text[0])
            first = why;
        if (strcmp(first.text, why.text) == 0)
            device_set_add(&alike, slot);
    }
    if (!first.text[0])
        return;
    begin_clause(wait, policy, &alike);
    TEXT_APPEND(wait->text, "ready, but %s", first.text);
}

/* Names one request ahead for which ready devices are held, and then what is held for this one. */
static void explain_holds(struct wait_text *wait, const struct policy *policy, const struct policy_lease *lease,
                          const struct device_set *ready)
{
    const struct policy_lease *ahead = NULL;
    struct device_set theirs = {0};
    struct device_set own = {0};
    char wanted[REASON_SIZE / 4];

    FOR_EACH_DEVICE(slot, ready) {
        const struct policy_lease *held_for = policy->devices[slot].held_for;

        if (held_for == lease) {
            device_set_add(&own, slot);
        } else if (held_for && (!ahead || held_for == ahead)) {
            ahead = held_for;
            device_set_add(&theirs, slot);
        }
    }
    if (ahead) {
        request_describe(policy, &ahead->request, wanted, sizeof(wanted));
        begin_clause(wait, policy, &theirs);
        TEXT_APPEND(wait->text, "ready, but held for %s, who is ahead in line and wants %s",
                    name_told_to(&lease->request, &ahead->request.tenant), wanted);
    }
    if (!device_set_empty(&own)) {
        begin_clause(wait, policy, &own);
        TEXT_APPEND(wait->text, "ready, and held for you");
    }
}

/* The devices that are neither ready nor leased, if they are all that the request could have. */
static void explain_others(struct wait_text *wait, const struct policy *policy, const struct request *request,
                           const struct device_set *suitable)
{
    FOR_EACH_DEVICE(slot, suitable) {
        const struct policy_device *device = &policy->devices[slot];

        if (wait->text[0] || device_is_free(device))
            continue;
        if (device_reason(device)[0])
            TEXT_FORMAT(wait->text, "GPU %s is not free: %s", device->facts.id,
                        holders_told_to(request, device, device_reason(device)));
        else
            TEXT_FORMAT(wait->text, "GPU %s is being handed over", device->facts.id);
    }
}

struct wait_text describe_wait(const struct policy *policy, const struct policy_lease *lease)
{
    const struct request *request = &lease->request;
    struct device_set ready = ready_devices(policy, request);
    struct wait_text wait = {""};

    if (lease->inside) {
        struct device_set reserved = tenant_reserved_devices(policy, request->tenant.id);

        TEXT_FORMAT(wait.text, "your other jobs have the reserved GPU%s; jobs with --shared run side by side",
                    device_set_count(&reserved) == 1 ? "" : "s");
        if (!device_set_empty(&ready)) {
            begin_clause(&wait, policy, &ready);
            TEXT_APPEND(wait.text, "ready, but outside your reservation");
        }
        return wait;
    }

    struct device_set suitable = request_suitable(policy, request, &policy->listed);
    explain_holders(&wait, policy, request, suitable);
    explain_ready(&wait, policy, request, &ready);
    explain_holds(&wait, policy, lease, &ready);
    explain_others(&wait, policy, request, &suitable);
    return wait;
}

struct wait_text describe_wait_obstacle(const struct policy *policy, const struct policy_lease *lease)
{
    struct device_set ready = ready_devices(policy, &lease->request);
    struct wait_text wait = {""};

    if (lease->stalled)
        TEXT_FORMAT(wait.text, "%s", lease->ending.text);
    else if (!lease->inside)
        explain_ready(&wait, policy, &lease->request, &ready);
    return wait;
}
