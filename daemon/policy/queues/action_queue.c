#include "daemon/policy/queues/action_queue.h"

#include <assert.h>
#include <stddef.h>

static_assert(LEASE_FORGET < 32, "due_actions has a bit for each kind");

void lease_due(struct policy *policy, struct policy_lease *lease, enum action_kind kind)
{
    assert(kind >= LEASE_CLOSE);
    if (!lease->due_actions)
        TAILQ_INSERT_TAIL(&policy->due_leases, lease, due_link);
    lease->due_actions |= 1U << kind;
}

void lease_operate(struct policy *policy, struct policy_lease *lease, enum action_kind kind)
{
    assert(!lease->operation_under_way);
    lease->operation_under_way = true;
    lease_due(policy, lease, LEASE_SAVE);
    lease_due(policy, lease, kind);
}

void device_due(struct policy *policy, struct policy_device *device, enum action_kind kind)
{
    assert(kind < LEASE_CLOSE);
    device_set_add(&policy->due_devices, device_slot(policy, device));
    device->due_actions |= 1U << kind;
}

static enum action_kind take_first(uint32_t *actions)
{
    enum action_kind kind = (enum action_kind)__builtin_ctz(*actions);

    assert(*actions);
    *actions &= *actions - 1;
    return kind;
}

/* Devices come first: a device must be stored as dirty before its lease's gate opens. */
bool action_queue_take(struct policy *policy, struct action *action)
{
    FOR_EACH_DEVICE(slot, &policy->due_devices) {
        struct policy_device *device = &policy->devices[slot];
        *action = (struct action){.kind = take_first(&device->due_actions), .device = device};
        if (!device->due_actions)
            device_set_remove(&policy->due_devices, slot);
        return true;
    }
    struct policy_lease *lease = TAILQ_FIRST(&policy->due_leases);
    if (!lease)
        return false;
    *action = (struct action){.kind = take_first(&lease->due_actions), .lease = lease};
    if (!lease->due_actions)
        TAILQ_REMOVE(&policy->due_leases, lease, due_link);
    return true;
}
