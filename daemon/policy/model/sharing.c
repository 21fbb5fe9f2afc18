#include "daemon/policy/model/sharing.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/isolation.h"
#include "daemon/policy/model/lease.h"

#include <stddef.h>

#define ONLY_BROKERED "different users share only through brokered leases"

const char *mixing_obstacle(const struct policy *policy, const struct policy_device *device)
{
    if (!device_is_fenced(policy, device))
        return "it is not fenced";
    if (device->used_natively)
        return device->tenants_mixed ? "anybody may have opened it while the daemon was down" : ONLY_BROKERED;
    if (device->facts.clean == CLEAN_OFF || !device_has_cleaner(device))
        return "it is not cleaned";
    if (device->canary_failed && device->facts.cleaning == CLEANING_FIRMWARE)
        return "a canary has survived its cleaner";
    if (device->slices.rule != SLICING_OFF)
        return NULL;
    if (!device->facts.has_isolation || device->facts.cleaning != CLEANING_FIRMWARE)
        return "its kernel does not clean between users, and it has no TimeSlicing=";
    return NULL;
}

static bool user_is_on(const struct policy *policy, unsigned slot, const struct tenant *tenant,
                       const struct policy_lease *before)
{
    for (const struct policy_lease *lease = TAILQ_FIRST(&policy->granted); lease != before;
         lease = TAILQ_NEXT(lease, link))
        if (lease_shares(lease, slot) && lease->state < LEASE_ENDING &&
            tenant_user(&lease->request.tenant) == tenant_user(tenant))
            return true;
    return false;
}

static unsigned users_on(const struct policy *policy, unsigned slot)
{
    const struct policy_lease *lease;
    unsigned count = 0;

    TAILQ_FOREACH(lease, &policy->granted, link)
        count += lease_shares(lease, slot) && lease->state < LEASE_ENDING &&
                 !user_is_on(policy, slot, &lease->request.tenant, lease);
    return count;
}

bool sharing_has_enough(const struct policy *policy, const struct request *request, unsigned slot)
{
    const struct policy_lease *lease;
    unsigned count = 0;

    if (!request->shared || !request_kind(request)->brokered)
        return false;
    TAILQ_FOREACH(lease, &policy->granted, link)
        count += lease_shares(lease, slot) && request_kind(&lease->request)->brokered &&
                 lease->request.owner == request->owner;
    return count >= SHARING_WORKERS_MAX;
}

const char *sharing_obstacle(const struct policy *policy, const struct request *request, unsigned slot)
{
    const struct policy_device *device = &policy->devices[slot];

    if (!device_is_shared(device))
        return "that lease is not shared";
    if (sharing_has_enough(policy, request, slot))
        return "this user has as many brokered leases as one may have on a GPU";
    if (!device->tenants_mixed && device->lease->request.tenant.id == request->tenant.id)
        return NULL;
    if (!request_kind(request)->brokered)
        return ONLY_BROKERED;
    if (mixing_obstacle(policy, device))
        return mixing_obstacle(policy, device);
    if (device->slices.rule == SLICING_OFF && device_isolation_rule(device) == ISOLATION_OFF)
        return "its isolation is off";
    /* The first lease's admission runs that canary. */
    if (device->slices.rule == SLICING_OFF && device->awaiting_release && device->facts.switch_unproven)
        return "no canary has shown that its kernel cleans between users";
    if (!user_is_on(policy, slot, &request->tenant, NULL) && users_on(policy, slot) >= SHARING_TENANTS_MAX)
        return "it has as many users as can share one GPU";
    return NULL;
}

struct device_set sharing_joinable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among)
{
    struct device_set joinable = {0};

    if (request->shared)
        FOR_EACH_DEVICE(slot, among)
            if (!policy->devices[slot].held && !sharing_obstacle(policy, request, slot))
                device_set_add(&joinable, slot);
    return joinable;
}

/* The user's own devices first, which leaves the free devices to others; then free devices; then the least crowded. */
bool sharing_pick(const struct policy *policy, const struct request *request, const struct device_set *joinable,
                  const struct device_set *free, struct device_set *picked)
{
    struct device_set usable = {0};
    struct device_set others = {0};

    FOR_EACH_DEVICE(slot, joinable)
        if (policy->devices[slot].awaiting_release &&
            !policy->devices[slot].isolating) /* its first lease has been let in */
            device_set_add(user_is_on(policy, slot, &request->tenant, NULL) ? &usable : &others, slot);
    if (request_pick_least_used(policy, request, &usable, picked))
        return true;
    if (!free)
        return false;
    usable = device_set_either(&usable, free);
    for (unsigned most_leases = 1; !request_pick(policy, request, &usable, picked); most_leases++) {
        if (device_set_covers(&usable, &others))
            return false;
        FOR_EACH_DEVICE(slot, &others)
            if (policy->devices[slot].lease_count <= most_leases)
                device_set_add(&usable, slot);
    }
    return true;
}
