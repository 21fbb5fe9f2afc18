#include "daemon/policy/model/vram.h"

#include "daemon/policy/model/device.h"

bool vram_left_by_another(const struct policy_device *device, uint64_t tenant_id)
{
    return device->vram == DIRTY_UNKNOWN || (device->vram == DIRTY_TENANT && device->last_tenant.id != tenant_id);
}

bool vram_holds_anothers_data(const struct policy *policy, unsigned slot, uint64_t tenant_id)
{
    struct device_set devices = devices_of_gpu(policy, slot);

    FOR_EACH_DEVICE(other, &devices)
        if (vram_left_by_another(&policy->devices[other], tenant_id))
            return true;
    return false;
}

bool vram_bars(const struct policy *policy, unsigned slot, uint64_t tenant_id)
{
    const struct policy_device *device = &policy->devices[slot];

    if (!device->facts.partitioned || !device->facts.vram_uncleared || !device_must_be_clean(policy, device))
        return false;
    struct device_set neighbours = devices_of_gpu(policy, slot);
    device_set_remove(&neighbours, slot);
    FOR_EACH_DEVICE(other, &neighbours) {
        const struct policy_device *neighbour = &policy->devices[other];
        bool runs = neighbour->awaiting_release || neighbour->holders != HOLDERS_NONE;
        if ((neighbour->lease && neighbour->lease->request.tenant.id != tenant_id) ||
            (runs && vram_holds_anothers_data(policy, slot, tenant_id)))
            return true;
    }
    return false;
}
