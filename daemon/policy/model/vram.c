/* Whose data a GPU's VRAM may hold. Its partitions draw on one pool, so what a tenant leaves in one concerns all. */
#include "daemon/policy/internal.h"

struct device_set devices_of_gpu(const struct policy *policy, unsigned slot)
{
    struct device_set devices = {0};

    for (unsigned i = 0; i < PARTITIONS_PER_GPU; i++)
        device_set_add(&devices, gpu_slot_of(slot) * PARTITIONS_PER_GPU + i);
    return device_set_both(&devices, &policy->listed);
}

static bool left_by_another(const struct policy_device *device, uint64_t tenant_id)
{
    return device->vram == DIRTY_UNKNOWN || (device->vram == DIRTY_TENANT && device->last_tenant.id != tenant_id);
}

bool vram_holds_anothers_data(const struct policy *policy, unsigned slot, uint64_t tenant_id)
{
    struct device_set devices = devices_of_gpu(policy, slot);

    FOR_EACH_DEVICE(other, &devices)
        if (left_by_another(&policy->devices[other], tenant_id))
            return true;
    return false;
}

void vram_note_tenant(struct policy_device *device, uint64_t tenant_id)
{
    device->vram = left_by_another(device, tenant_id) ? DIRTY_UNKNOWN : DIRTY_TENANT;
}

void policy_vram_is(struct policy *policy, struct policy_device *device, enum dirty_state dirty_state)
{
    if (device->vram == dirty_state)
        return;
    device->vram = dirty_state;
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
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
