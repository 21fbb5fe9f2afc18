/* Who may have partitions of one GPU at the same time. KFD keeps one table of GEM handles for all of them, and with the
 * driver's fault a process that opens the GPU itself can take any neighbour's new buffer. Workers take none. */
#include "daemon/policy/internal.h"

static bool has_stranger(const struct policy_device *device, uint64_t tenant_id)
{
    if (device->holders == HOLDERS_FOREIGN)
        return true;
    if (!device->lease && !device->awaiting_release)
        return false;
    return device->tenants_mixed ||
           (device->lease ? device->lease->request.tenant.id : device->last_tenant.id) != tenant_id;
}

/* Its hand-over is under way, and nothing has been seen to hold that up. */
static bool is_leaving(const struct policy_device *device)
{
    return !device->lease && device_is_nearly_free(device);
}

bool handles_bar(const struct policy *policy, unsigned slot, const struct request *request, bool now)
{
    const struct policy_device *device = &policy->devices[slot];

    if (!device->facts.partitioned || !device->facts.handles_unsafe || device->facts.handles_ignored ||
        !device_must_be_clean(policy, device))
        return false;
    struct device_set neighbours = devices_of_gpu(policy, slot);
    device_set_remove(&neighbours, slot);
    FOR_EACH_DEVICE(other, &neighbours) {
        const struct policy_device *neighbour = &policy->devices[other];
        bool native =
            !request_kind(request)->brokered || neighbour->used_natively || neighbour->holders == HOLDERS_FOREIGN;
        if (native && has_stranger(neighbour, request->tenant.id) && (now || !is_leaving(neighbour)))
            return true;
    }
    return false;
}

void policy_set_handles(struct policy *policy, struct policy_device *device, bool handles_unsafe)
{
    device->facts.handles_unsafe = handles_unsafe;
    policy->schedule_due = true;
}

bool neighbours_are_idle(const struct policy *policy, unsigned slot)
{
    struct device_set neighbours = devices_of_gpu(policy, slot);

    device_set_remove(&neighbours, slot);
    FOR_EACH_DEVICE(other, &neighbours)
        if (policy->devices[other].lease_count || policy->devices[other].awaiting_release ||
            policy->devices[other].holders != HOLDERS_NONE)
            return false;
    return true;
}
