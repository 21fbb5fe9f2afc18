#include "daemon/policy/model/waiting.h"

#include "daemon/policy/model/booking.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/limits.h"

#include <stddef.h>

static bool could_use(const struct policy *policy, const struct policy_lease *waiter, const struct device_set *devices)
{
    struct device_set useful = request_suitable(policy, &waiter->request, devices);

    return !device_set_empty(&useful) && !waiter->stalled && !waiter->stopped &&
           tenant_may_have_more(policy, &waiter->request, NULL);
}

const struct policy_lease *lease_wanted_by(const struct policy *policy, const struct policy_lease *lease)
{
    const struct waitlist *waitlist;
    const struct policy_lease *waiter;
    unsigned demand = policy->demand.for_any;

    FOR_EACH_DEVICE(slot, &lease->devices)
        demand += policy->demand.for_device[slot];
    if (demand == 0)
        return NULL;
    TAILQ_FOREACH(waitlist, &policy->waitlists, link) {
        if (waitlist->owner == lease->request.owner)
            continue;
        TAILQ_FOREACH(waiter, &waitlist->waiting, link)
            if (waiter->request.owner != lease->request.owner && could_use(policy, waiter, &lease->devices))
                return waiter;
    }
    return NULL;
}

/* Until when the lease may be expected to keep its devices from the request, or 0 if that is not known. */
static uint64_t kept_until(const struct policy *policy, const struct policy_lease *lease, const struct request *request)
{
    uint64_t reclaimable_at = time_after(lease->idle_since, policy->settings.reclaim_idle);

    if (lease->state != LEASE_ACTIVE || lease->outer_id || lease->expires_at == NEVER || lease->closing ||
        booking_lapses_at(policy, lease) != NEVER || (lease->request.shared && request->shared))
        return 0;
    return lease->expires_at < reclaimable_at ? lease->expires_at : reclaimable_at;
}

uint64_t request_earliest_start(const struct policy *policy, const struct request *request)
{
    struct device_set suitable = request_suitable(policy, request, &policy->listed);

    for (uint64_t time = policy->now, next; time != NEVER; time = next) {
        const struct policy_lease *lease;
        struct device_set unleased = suitable;
        struct device_set picked;

        next = NEVER;
        TAILQ_FOREACH(lease, &policy->granted, link) {
            uint64_t until = kept_until(policy, lease, request);
            if (until <= time)
                continue;
            unleased = device_set_without(&unleased, &lease->devices);
            next = until < next ? until : next;
        }
        if (request_pick(policy, request, &unleased, &picked))
            return time;
    }
    return policy->now;
}

bool request_is_job(const struct request *request)
{
    return request_kind(request)->subject == SUBJECT_OWN_CGROUP && !request_kind(request)->brokered;
}

const struct policy_lease *request_parent(const struct policy *policy, const struct request *request)
{
    const struct policy_lease *lease;

    if (request->parent_id)
        TAILQ_FOREACH(lease, &policy->granted, link)
            if (lease->id == request->parent_id && lease->outer_id && lease->state < LEASE_ENDING &&
                lease->request.tenant.id == request->tenant.id)
                return lease;
    return NULL;
}

/* A parent waits for its children. So on its parent's devices a job waits only for its siblings, which never wait for
 * it in turn. */
struct device_set reserved_devices_open(const struct policy *policy, const struct request *request,
                                        struct device_set reserved, bool soon)
{
    const struct policy_lease *parent = request_parent(policy, request);
    const struct policy_lease *job;

    TAILQ_FOREACH(job, &policy->granted, link) {
        if (!job->outer_id || !request_is_job(&job->request) || (soon && job->state == LEASE_ENDING))
            continue;
        struct device_set kept = job->request.shared && request->shared ? (struct device_set){0} : job->devices;
        if (request->power_level && job->power_level)
            FOR_EACH_DEVICE(slot, &reserved)
                if (policy->power[gpu_slot_of(slot)].holder == job)
                    device_set_add(&kept, slot);
        if (parent && job->request.parent_id != parent->id)
            kept = device_set_without(&kept, &parent->devices);
        reserved = device_set_without(&reserved, &kept);
    }
    return reserved;
}
