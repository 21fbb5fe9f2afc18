#include "daemon/policy/model/isolation.h"

#include "daemon/policy/model/device.h"

enum isolation_rule device_isolation_rule(const struct policy_device *device)
{
    return device->isolation_by_hand != ISOLATION_AUTO ? device->isolation_by_hand : device->facts.isolation;
}

/* A pod's containers are one job. */
static bool calls_for_isolation(const struct request *request)
{
    return request_kind(request)->brokered || (request->shared && !request_kind(request)->pod);
}

enum isolation_target device_isolation_target(const struct policy *policy, const struct policy_device *device)
{
    const struct device_facts *facts = &device->facts;
    enum isolation_rule rule = policy->settings.enforce ? device_isolation_rule(device) : device->isolation_by_hand;

    if (!facts->usable || !facts->has_isolation || facts->mode == MODE_IGNORE)
        return TARGET_UNCHANGED;
    if (device_needs_kernel_isolation(device))
        return TARGET_ON;
    if (rule != ISOLATION_AUTO)
        return rule == ISOLATION_ON ? TARGET_ON : TARGET_OFF;
    /* With no cleaner, isolation only slows the GPU. An integrated GPU draws the desktop once a monitor is plugged in.
     */
    if (policy->settings.enforce && facts->cleaning == CLEANING_FIRMWARE &&
        ((device->lease && calls_for_isolation(&device->lease->request)) ||
         (facts->mode == MODE_OPEN && !facts->display && !facts->integrated)))
        return TARGET_ON;
    return device->isolated_by_us ? TARGET_OFF : TARGET_UNCHANGED;
}
