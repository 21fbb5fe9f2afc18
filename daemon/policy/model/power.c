#include "daemon/policy/model/power.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/refusal.h"

#include <inttypes.h>

bool lease_remembers_power(const struct policy *policy, const struct policy_lease *lease, unsigned slot)
{
    const struct policy_device *device = &policy->devices[slot];

    return !lease->outer_id && !device->facts.partitioned && device_is_fenced(policy, device) &&
           lease_has_gpu_natively(policy, lease, slot);
}

bool power_is_free(const struct policy *policy, unsigned slot)
{
    unsigned first = gpu_slot_of(slot) * PARTITIONS_PER_GPU;

    for (unsigned sibling = first; sibling < first + PARTITIONS_PER_GPU; sibling++)
        if (device_set_has(&policy->listed, sibling) && policy->devices[sibling].restores_power)
            return false;
    return !policy->power[gpu_slot_of(slot)].holder;
}

bool power_available(const struct policy *policy, const struct request *request, const struct device_set *devices,
                     struct refusal *refusal)
{
    FOR_EACH_DEVICE(slot, devices) {
        const struct policy_lease *holder = policy->power[gpu_slot_of(slot)].holder;
        const char *id = policy->devices[slot].facts.id;
        if (holder)
            return refuse(refusal, REFUSED_BUSY,
                          "%s holds the stable power state of GPU %s (lease %" PRIu64 "): try when that is dropped",
                          name_told_to(request, &holder->request.tenant), id, holder->id);
        if (!power_is_free(policy, slot))
            return refuse(refusal, REFUSED_BUSY, "the power level of GPU %s is being put back: try again", id);
    }
    return true;
}
