#include "daemon/policy/model/device.h"

#include "daemon/policy/model/refusal.h"

#include <string.h>

bool device_is_fenced(const struct policy *policy, const struct policy_device *device)
{
    return policy->settings.enforce && device->facts.mode == MODE_MANAGED;
}

bool device_has_cleaner(const struct policy_device *device)
{
    return device->facts.cleaning >= (device->facts.clean == CLEAN_FIRMWARE ? CLEANING_FIRMWARE : CLEANING_SCRUB);
}

bool device_may_clean(const struct policy_device *device)
{
    return device_has_cleaner(device) && (device->clean_ordered || device->facts.clean != CLEAN_OFF);
}

bool device_needs_clean(const struct policy_device *device)
{
    return device_may_clean(device) && (device->clean_ordered || device->dirty_state != DIRTY_NONE);
}

bool device_must_be_clean(const struct policy *policy, const struct policy_device *device)
{
    return device_is_fenced(policy, device) &&
           (device->facts.clean == CLEAN_REQUIRED || device->facts.clean == CLEAN_FIRMWARE);
}

bool device_holds_anothers_data(const struct policy_device *device, uint64_t tenant_id)
{
    return device->dirty_state == DIRTY_UNKNOWN ||
           (device->dirty_state == DIRTY_TENANT && device->last_tenant.id != tenant_id);
}

bool device_is_online(const struct policy_device *device)
{
    return device->facts.usable && device->facts.mode != MODE_IGNORE;
}

bool device_is_with_vm(const struct policy_device *device)
{
    return device->lease && request_kind(&device->lease->request)->passthrough;
}

bool device_is_detached(const struct policy_device *device)
{
    return device->facts.other_driver && device->lease_count == 0 && device->step == STEP_IDLE && !device->held &&
           !device->isolating;
}

bool device_begins_spell(const struct policy_device *device)
{
    return device->facts.other_driver && device->facts.mode != MODE_IGNORE && device->absence == ABSENCE_NONE &&
           !device->lease;
}

bool device_is_free(const struct policy_device *device)
{
    return device_state(device) == STATE_READY && device->lease_count == 0 && !device->isolating;
}

bool device_is_nearly_free(const struct policy_device *device)
{
    enum device_state state = device_state(device);

    return state == STATE_READY || state == STATE_CLEANING ||
           (state == STATE_DRAINING && device->holders == HOLDERS_NONE);
}

bool device_may_be_adopted(const struct policy_device *device, const struct request *request)
{
    return request_kind(request)->adopts && !request->booked && device_state(device) == STATE_OCCUPIED &&
           device->occupant == request->tenant.id && !device->awaiting_release && device->lease_count == 0 &&
           !device->held && !device->isolating;
}

enum device_state device_state(const struct policy_device *device)
{
    if (!device_is_online(device) && !device_is_with_vm(device))
        return STATE_OFFLINE;
    switch (device->step) {
    case STEP_LEASED:
        return STATE_LEASED;
    case STEP_EVICTING:
        return STATE_DRAINING;
    case STEP_WATCHING:
        if (device->holders == HOLDERS_FOREIGN)
            return STATE_OCCUPIED;
        if (device->overdue)
            return STATE_QUARANTINED;
        return device->awaiting_release ? STATE_DRAINING : STATE_CLEANING;
    case STEP_CLEANING:
        return STATE_CLEANING;
    case STEP_FAILED:
        return STATE_QUARANTINED;
    default:
        return device->drained || device->held || device->facts.kfd_locked ? STATE_OFFLINE : STATE_READY;
    }
}

const char *device_reason(const struct policy_device *device)
{
    if (!device->facts.usable)
        return device->facts.unusable_reason;
    if (device->facts.mode == MODE_IGNORE)
        return "it has Mode=ignore";
    if (device->facts.kfd_locked && !device->reason[0])
        return KFD_LOCKED_REASON;
    if (device->held && !device->reason[0])
        return "it is to be repartitioned";
    return device->reason[0] || !device->drained ? device->reason : device->drain_reason;
}

bool policy_may_order_clean(const struct policy_device *device, struct refusal *refusal)
{
    const char *id = device->facts.id;

    if (!device_is_online(device))
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s cannot be cleaned: %s", id, device_reason(device));
    if (device->facts.kfd_locked)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s cannot be cleaned: " KFD_LOCKED_REASON, id);
    if (device->lease)
        return refuse(refusal, REFUSED_BUSY,
                      "GPU %s is leased to %s and is cleaned when that ends; `gpuvalet revoke %s` "
                      "ends it now",
                      id, device->lease->request.tenant.name, id);
    if (device->step == STEP_FAILED && device->lease_count > 0)
        return refuse(refusal, REFUSED_BUSY, "the last lease of GPU %s is still ending: try again", id);
    return true;
}

bool device_has_target(const struct policy_device *device, const struct request *request)
{
    return !request->target[0] || strcmp(request->target, device->facts.target) == 0;
}

bool device_has_vram(const struct policy_device *device, uint64_t bytes)
{
    return bytes <= device->facts.vram_bytes || bytes <= device->facts.nominal_vram_bytes;
}

bool device_can_begin_jobs(const struct policy_device *device, struct refusal *refusal)
{
    return !device->facts.kfd_locked ||
           refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s is offline: " KFD_LOCKED_REASON, device->facts.id);
}

bool device_is_shared(const struct policy_device *device)
{
    return device->lease && device->lease->request.shared;
}

bool device_needs_kernel_isolation(const struct policy_device *device)
{
    return device->lease_count > 0 && device->tenants_mixed && device->slices.rule == SLICING_OFF;
}

bool device_has_had_strangers(const struct policy_device *device)
{
    return device->tenants_mixed && device->dirty_state == DIRTY_UNKNOWN; /* see lease_open */
}

struct device_set devices_of_gpu(const struct policy *policy, unsigned slot)
{
    struct device_set devices = {0};

    for (unsigned i = 0; i < PARTITIONS_PER_GPU; i++)
        device_set_add(&devices, gpu_slot_of(slot) * PARTITIONS_PER_GPU + i);
    return device_set_both(&devices, &policy->listed);
}
