#include "daemon/policy/model/reservation.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/waiting.h"

#include <stddef.h>

struct device_set tenant_reserved_devices(const struct policy *policy, uint64_t tenant_id)
{
    struct device_set reserved = {0};
    const struct policy_lease *outer;

    TAILQ_FOREACH(outer, &policy->granted, link)
        if (outer->state == LEASE_ACTIVE && lease_is_user_wide(outer) && outer->request.tenant.id == tenant_id)
            reserved = device_set_either(&reserved, &outer->devices);
    return reserved;
}

bool reservation_has_inner_lease(const struct policy *policy, const struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (policy->devices[slot].lease_count > 1)
            return true;
    return false;
}

uint64_t reservation_reclaimable_at(const struct policy *policy, const struct policy_lease *lease)
{
    const struct lease_kind_info *kind = request_kind(&lease->request);

    return kind->configured || kind->scheduled || lease->outer_id
               ? NEVER
               : time_after(lease->idle_since, policy->settings.reclaim_idle);
}

bool reservation_is_wanted(const struct policy *policy, const struct policy_lease *lease)
{
    return lease_wanted_by(policy, lease) != NULL;
}

bool reservation_waiter_is_being_served(const struct policy *policy, const struct policy_lease *lease)
{
    const struct policy_lease *waiter = lease_wanted_by(policy, lease);
    struct device_set coming = {0};
    struct device_set picked;

    if (!waiter)
        return false;
    FOR_EACH_DEVICE(slot, &policy->listed)
        if (policy->devices[slot].step != STEP_IDLE && device_is_nearly_free(&policy->devices[slot]))
            device_set_add(&coming, slot);
    coming = request_suitable(policy, &waiter->request, &coming);
    return request_pick(policy, &waiter->request, &coming, &picked);
}

uint64_t reservation_deadline(const struct policy *policy, const struct policy_lease *lease)
{
    if (lease->reclaim_at != NEVER) /* once past, the usage check that is under way decides */
        return lease->reclaim_at > policy->now ? lease->reclaim_at : NEVER;
    if (reservation_reclaimable_at(policy, lease) == NEVER || !reservation_is_wanted(policy, lease))
        return NEVER;
    return reservation_reclaimable_at(policy, lease);
}
