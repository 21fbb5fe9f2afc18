#include "daemon/policy/model/limits.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/lease.h"
#include "daemon/policy/model/refusal.h"

bool tenant_is_blocked(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    struct device_set devices = device_set_without(&policy->listed, &policy->exclusive);

    FOR_EACH_DEVICE(slot, &devices) {
        const struct policy_device *device = &policy->devices[slot];
        if (device->holders == HOLDERS_TENANT && tenant_user(&device->last_tenant) == tenant_user(&request->tenant)) {
            refuse(refusal, device->overdue ? REFUSED_DENIED : REFUSED_BUSY,
                   "%s gets no new lease until GPU %s is closed: %s", request->tenant.name, device->facts.id,
                   reason_told_to(request, device->reason));
            return true;
        }
    }
    return false;
}

static unsigned owner_device_count(const struct policy *policy, uint64_t owner)
{
    const struct policy_lease *lease;
    struct device_set devices = {0};

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->request.owner == owner && !lease->outer_id && lease->state != LEASE_ENDING)
            devices = device_set_either(&devices, &lease->devices);
    return device_set_count(&devices);
}

bool tenant_may_have_more(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    if (tenant_is_blocked(policy, request, refusal))
        return false;

    unsigned count = request->max_devices < DEVICE_SLOTS ? owner_device_count(policy, request->owner) : 0;
    if (request->max_devices < DEVICE_SLOTS && count + request_size(request) > request->max_devices)
        return refuse(refusal, REFUSED_BUSY, "%s has %u GPU%s and may have %u at once (MaxGPUs=)", request->tenant.name,
                      count, count == 1 ? "" : "s", request->max_devices);
    return true;
}

bool tenant_is_leaving(const struct policy *policy, const struct request *request)
{
    struct device_set devices = device_set_without(&policy->listed, &policy->exclusive);

    FOR_EACH_DEVICE(slot, &devices) {
        const struct policy_device *device = &policy->devices[slot];
        if (device_state(device) == STATE_DRAINING && device->awaiting_release && device->holders == HOLDERS_NONE &&
            tenant_user(&device->last_tenant) == tenant_user(&request->tenant) && device_is_fenced(policy, device))
            return true;
    }
    return false;
}
