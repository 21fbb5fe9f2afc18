#include "daemon/policy/model/lease.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/refusal.h"

#include <stddef.h>

unsigned request_size(const struct request *request)
{
    return device_set_empty(&request->named) ? request->count : device_set_count(&request->named);
}

bool lease_is_user_wide(const struct policy_lease *lease)
{
    return request_kind(&lease->request)->subject == SUBJECT_TENANT;
}

bool lease_is_external(const struct policy_lease *lease)
{
    const struct lease_kind_info *kind = request_kind(&lease->request);

    return kind->subject == SUBJECT_EXTERNAL_CGROUP || kind->passthrough;
}

bool lease_outlasts_driver(const struct policy_lease *lease)
{
    return request_kind(&lease->request)->passthrough && lease->was_active;
}

static bool will_unbind(const struct policy *policy, const struct request *request)
{
    if (request_kind(request)->passthrough && !policy->settings.ignore_unbind_fault)
        FOR_EACH_DEVICE(slot, &request->named)
            if (policy->devices[slot].facts.usable)
                return true;
    return false;
}

const struct policy_lease *request_unbind_victim(const struct policy *policy, const struct request *request)
{
    const struct policy_lease *lease;

    if (will_unbind(policy, request))
        TAILQ_FOREACH(lease, &policy->granted, link)
            if (lease->state < LEASE_ENDING && !request_kind(&lease->request)->passthrough &&
                !device_set_overlaps(&lease->devices, &request->named))
                return lease;
    return NULL;
}

bool request_waits_for_unbind(const struct policy *policy, const struct request *request)
{
    const struct policy_lease *lease;

    if (will_unbind(policy, request))
        FOR_EACH_DEVICE(slot, &policy->listed)
            if (device_is_nearly_free(&policy->devices[slot]) && device_state(&policy->devices[slot]) != STATE_READY)
                return true;
    if (!request_kind(request)->passthrough)
        TAILQ_FOREACH(lease, &policy->granted, link)
            if (lease->state < LEASE_ENDING && !lease->vm_started && will_unbind(policy, &lease->request))
                return true;
    return false;
}

bool lease_shares(const struct policy_lease *lease, unsigned slot)
{
    return lease->request.shared && !lease->outer_id && device_set_has(&lease->devices, slot);
}

bool lease_joins(const struct policy_lease *lease, const struct policy_device *device)
{
    return lease->request.shared && device->awaiting_release;
}

bool lease_has_gpu_natively(const struct policy *policy, const struct policy_lease *lease, unsigned slot)
{
    unsigned first = gpu_slot_of(slot) * PARTITIONS_PER_GPU;

    for (unsigned sibling = first; sibling < first + PARTITIONS_PER_GPU; sibling++)
        if (device_set_has(&policy->listed, sibling) && !device_set_has(&lease->devices, sibling))
            return false;
    return !request_kind(&lease->request)->brokered && !request_kind(&lease->request)->passthrough;
}

bool policy_may_extend(const struct policy_lease *lease, uint64_t by, struct refusal *refusal)
{
    if (lease->state != LEASE_ACTIVE)
        return refuse(refusal, REFUSED_UNAVAILABLE, "only a lease that is in force can be extended");
    if (lease->expires_at == NEVER)
        return refuse(refusal, REFUSED_UNAVAILABLE, "the lease does not expire, so there is nothing to extend");
    if (lease->backfill.ends_by)
        return refuse(
            refusal, REFUSED_DENIED,
            "the lease went ahead of an earlier request because it would end in time, so it cannot be extended: "
            "lease again");
    if (time_after(lease->expires_at, by) > time_after(lease->since, lease->request.max_duration))
        return refuse(refusal, REFUSED_DENIED,
                      "that would make the lease longer than MaxDuration= allows %s: ask for less, or lease again",
                      lease->request.tenant.name);
    return true;
}
