#include "daemon/policy/scheduler/nesting.h"

#include "daemon/policy/model/describe.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/reservation.h"
#include "daemon/policy/model/shared_memory.h"
#include "daemon/policy/model/waiting.h"
#include "daemon/policy/queues/waitlist.h"
#include "daemon/policy/transition/lease.h"
#include "daemon/policy/transition/waiting.h"

#include <stddef.h>

static struct device_set suitable_inside(const struct policy *policy, const struct request *request,
                                         const struct device_set *reserved)
{
    struct device_set suitable =
        device_set_empty(&request->named) ? *reserved : device_set_both(reserved, &request->named);

    FOR_EACH_DEVICE(slot, &suitable)
        if (!device_has_vram(&policy->devices[slot], request->min_vram_bytes) ||
            !device_has_target(&policy->devices[slot], request) || !device_suits_memory(policy, request, slot, NULL))
            device_set_remove(&suitable, slot);
    return suitable;
}

static bool pick_inside(const struct policy *policy, const struct request *request, const struct device_set *reserved,
                        struct device_set *picked)
{
    struct device_set suitable = suitable_inside(policy, request, reserved);

    return request_pick_least_used(policy, request, &suitable, picked);
}

/* Two jobs could wait for each other for ever if each had a child that waited for the other's devices. */
static bool may_queue(const struct policy *policy, const struct request *request)
{
    const struct policy_lease *parent = request_parent(policy, request);
    struct device_set picked;

    return request_is_job(request) && (!parent || pick_inside(policy, request, &parent->devices, &picked));
}

static bool place(const struct policy *policy, struct policy_lease *lease, const struct device_set *devices,
                  struct refusal *refusal)
{
    if (lease->request.power_level && !power_available(policy, &lease->request, devices, refusal))
        return false;
    lease->outer_id = policy->devices[device_set_next(devices, 0)].lease->id;
    return true;
}

static enum nesting refuse_overlap(const struct policy *policy, const struct request *request,
                                   const struct device_set *reserved, struct refusal *refusal)
{
    char text[REASON_SIZE / 2];

    devices_describe(policy, reserved, text, sizeof(text));
    refuse(refusal, REFUSED_BUSY,
           "%s has reserved %s, and this request would wait for that: ask for GPUs that are all in the reservation or "
           "all outside it, or `gpuvalet release` first",
           request->tenant.name, text);
    return NESTING_REFUSED;
}

enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal)
{
    const struct request *request = &lease->request;
    struct device_set reserved = tenant_reserved_devices(policy, request->tenant.id);

    if (device_set_empty(&reserved) || request_kind(request)->configured)
        return NESTING_NONE;
    if (!lease_is_user_wide(lease) && pick_inside(policy, request, &reserved, devices)) {
        if (may_queue(policy, request))
            return NESTING_QUEUES;
        return place(policy, lease, devices, refusal) ? NESTING_FITS : NESTING_REFUSED;
    }
    if (!request_depends_on(policy, request, &reserved))
        return NESTING_NONE;
    return refuse_overlap(policy, request, &reserved, refusal);
}

static bool can_pick(const struct policy *policy, const struct request *request, const struct device_set *devices,
                     bool soon, struct device_set *picked)
{
    struct device_set open = reserved_devices_open(policy, request, *devices, soon);

    return request_pick_least_used(policy, request, &open, picked);
}

/* Admits the job, refuses it, or takes what it waits for out of `offered`. True when it has left its waitlist. */
static bool consider(struct policy *policy, struct policy_lease *lease, struct device_set *offered)
{
    const struct request *request = &lease->request;
    const struct policy_lease *parent = request_parent(policy, request);
    /* The jobs ahead may be waiting for the parent to end, so they hold none of its devices. */
    struct device_set suitable = parent ? device_set_either(offered, &parent->devices) : *offered;
    struct device_set picked;
    struct refusal refusal;

    suitable = suitable_inside(policy, request, &suitable);
    if (!can_pick(policy, request, &suitable, false, &picked)) {
        if (request->impatient && !can_pick(policy, request, &suitable, true, &picked)) {
            lease_refuse_as_busy(policy, lease);
            return true;
        }
        *offered = device_set_without(offered, &suitable);
        return false;
    }
    if (!waiter_confirm(policy, lease)) {
        *offered = device_set_without(offered, &picked);
        return false;
    }
    if (place(policy, lease, &picked, &refusal)) {
        waitlist_leave(policy, lease);
        lease_admit(policy, lease, &picked);
    } else {
        lease_refuse(policy, lease, &refusal);
    }
    return true;
}

bool offer_reserved_devices(struct policy *policy)
{
    struct waitlist *waitlist;
    struct policy_lease *lease;

    TAILQ_FOREACH(waitlist, &policy->inner_waitlists, link) {
        struct device_set offered = tenant_reserved_devices(policy, waitlist->owner);

        /* Leave out the devices that not even a shared job could have soon. */
        offered = reserved_devices_open(policy, &(struct request){.shared = true}, offered, true);
        TAILQ_FOREACH(lease, &waitlist->waiting, link) {
            if (device_set_empty(&offered) && waitlist->urgent == 0)
                break;
            if (!lease->stopped && consider(policy, lease, &offered))
                return true;
        }
    }
    return false;
}
