/* The actions that are due: a bit for each on its lease or device, so that asking for one cannot fail. */
#include "daemon/policy/internal.h"

#include <stdlib.h>

void policy_init(struct policy *policy)
{
    TAILQ_INIT(&policy->waitlists);
    TAILQ_INIT(&policy->granted);
    TAILQ_INIT(&policy->due_leases);
}

void policy_free(struct policy *policy)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(&policy->waitlists), *next; waitlist; waitlist = next) {
        next = TAILQ_NEXT(waitlist, link);
        free(waitlist);
    }
    TAILQ_INIT(&policy->waitlists);
}

void policy_set_time(struct policy *policy, uint64_t now)
{
    policy->now = now;
}

void policy_set_settings(struct policy *policy, const struct policy_settings *settings)
{
    policy->settings = *settings;
}

void lease_due(struct policy *policy, struct policy_lease *lease, enum action_kind kind)
{
    if (!lease->due_actions)
        TAILQ_INSERT_TAIL(&policy->due_leases, lease, due_link);
    lease->due_actions |= 1U << kind;
}

/* A lease has one operation at a time, so that its end never races with its own set-up. */
void lease_operate(struct policy *policy, struct policy_lease *lease, enum action_kind kind)
{
    lease->operation_under_way = true;
    lease_due(policy, lease, LEASE_SAVE);
    lease_due(policy, lease, kind);
}

void device_due(struct policy *policy, struct policy_device *device, enum action_kind kind)
{
    device_set_add(&policy->due_devices, device_slot(policy, device));
    device->due_actions |= 1U << kind;
}

static enum action_kind take_first(uint32_t *actions)
{
    enum action_kind kind = (enum action_kind)__builtin_ctz(*actions);

    *actions &= *actions - 1;
    return kind;
}

/* Devices come first: one must be stored as dirty before its lease's gate opens. */
static bool take_action(struct policy *policy, struct action *action)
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

bool policy_next_action(struct policy *policy, struct action *action)
{
    while (!take_action(policy, action)) {
        if (policy->review_due) {
            policy->review_due = false;
            waitlist_review(policy);
        } else if (policy->schedule_due) {
            policy->schedule_due = false;
            waitlist_schedule(policy);
        } else {
            return false;
        }
    }
    return true;
}
