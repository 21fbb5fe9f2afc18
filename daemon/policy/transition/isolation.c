#include "daemon/policy/transition/isolation.h"

#include "daemon/policy/model/device.h"
#include "daemon/policy/model/isolation.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/sharing.h"

void isolation_settle(struct policy *policy, struct policy_device *device)
{
    if (!device->isolation_due || device->isolating || (device->lease && device->lease->state == LEASE_ADMITTING))
        return;
    device->isolation_due = false;
    if (device_isolation_target(policy, device) == TARGET_UNCHANGED)
        return;
    device->isolating = true;
    device_due(policy, device, DEVICE_ISOLATE);
}

void policy_isolation_seen(struct policy *policy, struct policy_device *device, bool on, bool changed_by_us)
{
    bool by_us = on && (changed_by_us || device->isolated_by_us);

    if (device->isolated != on || device->isolated_by_us != by_us)
        device_due(policy, device, DEVICE_SAVE);
    /* If the daemon had to turn isolation on, it was off until now. */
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
