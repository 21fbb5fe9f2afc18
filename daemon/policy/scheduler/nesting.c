#include "daemon/policy/scheduler/nesting.h"

#include "daemon/policy/model/describe.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/fit.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/model/reservation.h"
#include "daemon/policy/model/shared_memory.h"

#include <stddef.h>

/* A tenant's jobs spread over the reserved devices, and share them once there are more jobs than devices. */
static bool pick_inside(const struct policy *policy, const struct request *request, const struct device_set *reserved,
                        unsigned most_leases, struct device_set *picked)
{
    struct device_set suitable = *reserved;

    FOR_EACH_DEVICE(slot, reserved)
        if (policy->devices[slot].lease_count > most_leases ||
            !device_has_vram(&policy->devices[slot], request->min_vram_bytes) ||
            !device_suits_memory(policy, request, slot, NULL))
            device_set_remove(&suitable, slot);
    return request_pick(policy, request, &suitable, picked);
}

static enum nesting refuse_overlap(const struct policy *policy, const struct request *request,
                                   const struct device_set *reserved, struct refusal *refusal)
{
    char text[REASON_SIZE / 2];

    devices_describe(policy, reserved, text, sizeof(text));
    refuse(refusal, REFUSED_BUSY,
           "%s has reserved %s, and this request would wait for that: ask for GPUs that are all in the reservation or "
           "all outside it, or `gpuvalet release` first",
           request->tenant.name, text);
    return NESTING_REFUSED;
}

enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal)
{
    const struct request *request = &lease->request;
    struct device_set reserved = tenant_reserved_devices(policy, request->tenant.id);

    if (device_set_empty(&reserved) || request_kind(request)->configured)
        return NESTING_NONE;
    if (!lease_is_user_wide(lease) && pick_inside(policy, request, &reserved, UINT32_MAX, devices)) {
        for (unsigned most_leases = 1; !pick_inside(policy, request, &reserved, most_leases, devices);)
            most_leases++;
        if (request->power_level && !power_available(policy, request, devices, refusal))
            return NESTING_REFUSED;
        lease->outer_id = policy->devices[device_set_next(devices, 0)].lease->id;
        return NESTING_FITS;
    }
    if (!request_depends_on(policy, request, &reserved))
        return NESTING_NONE;
    return refuse_overlap(policy, request, &reserved, refusal);
}
