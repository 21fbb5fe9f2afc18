/* When enforce_isolation should be on. */
#include "daemon/policy/internal.h"

enum isolation_rule device_isolation_rule(const struct policy_device *device)
{
    return device->isolation_by_hand != ISOLATION_AUTO ? device->isolation_by_hand : device->facts.isolation;
}

/* A pod's containers are one job. */
static bool calls_for_isolation(const struct request *request)
{
    return request_kind(request)->brokered || (request->shared && !request_kind(request)->pod);
}

enum isolation_wish device_isolation_wish(const struct policy *policy, const struct policy_device *device)
{
    const struct device_facts *facts = &device->facts;
    enum isolation_rule rule = policy->settings.enforce ? device_isolation_rule(device) : device->isolation_by_hand;

    if (!facts->usable || !facts->has_isolation || facts->mode == MODE_IGNORE)
        return WISH_LEAVE;
    if (device_needs_kernel_isolation(device))
        return WISH_ON;
    if (rule != ISOLATION_AUTO)
        return rule == ISOLATION_ON ? WISH_ON : WISH_OFF;
    /* With no cleaner it only slows the GPU, and an integrated one draws the desktop once a monitor is plugged in. */
    if (policy->settings.enforce && facts->cleaning == CLEANING_FIRMWARE &&
        ((device->lease && calls_for_isolation(&device->lease->request)) ||
         (facts->mode == MODE_OPEN && !facts->display && !facts->integrated)))
        return WISH_ON;
    return device->isolated_by_us ? WISH_OFF : WISH_LEAVE;
}

/* An admission sets isolation itself, so this waits for one to finish. */
void isolation_settle(struct policy *policy, struct policy_device *device)
{
    if (!device->isolation_due || device->isolating || (device->lease && device->lease->state == LEASE_ADMITTING))
        return;
    device->isolation_due = false;
    if (device_isolation_wish(policy, device) == WISH_LEAVE)
        return;
    device->isolating = true;
    device_due(policy, device, DEVICE_ISOLATE);
}

void policy_isolation_seen(struct policy *policy, struct policy_device *device, bool on, bool changed_by_us)
{
    bool by_us = on && (changed_by_us || device->isolated_by_us);

    if (device->isolated != on || device->isolated_by_us != by_us)
        device_due(policy, device, DEVICE_SAVE);
    /* That we had to turn it on shows that it was off. */
    if ((on ? changed_by_us : device->isolated) && device_needs_kernel_isolation(device) &&
        device_has_had_strangers(device))
        sharing_stop(policy, device, "its enforce_isolation was turned off");
    device->isolated = on;
    device->isolated_by_us = by_us;
}

void policy_isolated(struct policy *policy, struct policy_device *device)
{
    device->isolating = false;
    if (!device->isolated && device_needs_kernel_isolation(device) && device_has_had_strangers(device))
        sharing_stop(policy, device, "its enforce_isolation cannot be turned on");
    device_due(policy, device, DEVICE_SAVE);
    isolation_settle(policy, device);
    policy->schedule_due = true;
}

void policy_set_isolation(struct policy *policy, struct policy_device *device, enum isolation_rule rule)
{
    device->isolation_by_hand = rule;
    device->isolation_due = true;
    device_due(policy, device, DEVICE_SAVE);
    isolation_settle(policy, device);
}
