#include "daemon/policy/model/neighbours.h"

#include "daemon/policy/model/device.h"

static bool has_stranger(const struct policy_device *device, uint64_t tenant_id)
{
    if (device->holders == HOLDERS_FOREIGN)
        return true;
    if (!device->lease && !device->awaiting_release)
        return false;
    return device->tenants_mixed ||
           (device->lease ? device->lease->request.tenant.id : device->last_tenant.id) != tenant_id;
}

/* The device's hand-over is under way, and nothing has been seen to hold it up. */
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
