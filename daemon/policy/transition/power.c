#include "daemon/policy/transition/power.h"

#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/lease.h"

#include <assert.h>
#include <stddef.h>

void power_claim(struct policy *policy, struct policy_lease *lease, int level)
{
    assert(level != 0);
    lease->power_level = level;
    FOR_EACH_DEVICE(slot, &lease->devices)
        policy->power[gpu_slot_of(slot)] = (struct gpu_power){.holder = lease, .owed = true};
}

void power_lock_start(struct policy *policy, struct policy_lease *lease)
{
    assert(lease->power_level != 0);
    lease->power_lapsed = false;
    lease_operate(policy, lease, LEASE_LOCK);
}

/* An unpartitioned GPU's level stays owed until its hand-over, as the tenant can still change it. */
void power_release(struct policy *policy, struct policy_lease *lease, bool restored)
{
    lease->power_level = 0;
    FOR_EACH_DEVICE(slot, &lease->devices) {
        struct gpu_power *power = &policy->power[gpu_slot_of(slot)];
        if (power->holder != lease)
            continue;
        power->holder = NULL;
        if (restored && policy->devices[slot].facts.partitioned)
            power->owed = false;
        policy->schedule_due = true;
    }
}

bool policy_set_power(struct policy *policy, struct policy_lease *lease, int level, struct refusal *refusal)
{
    if (lease->state != LEASE_ACTIVE)
        return refuse(refusal, REFUSED_UNAVAILABLE, "the power state can be set only while the lease is in force");
    if (lease->relocking && (!level || level == lease->power_level)) {
        lease->unlock_due = !level;
        return true;
    }
    if (lease->operation_under_way && !lease->relocking)
        return refuse(refusal, REFUSED_BUSY, "the lease's power state is already being changed: try again");
    if (level == lease->power_level)
        return true;
    if (level && lease->power_level)
        return refuse(refusal, REFUSED_BUSY, "the lease holds the power state at another level: drop that first");
    if (level && !power_available(policy, &lease->request, &lease->devices, refusal))
        return false;
    if (level) {
        power_claim(policy, lease, level);
        power_lock_start(policy, lease);
    } else {
        lease_operate(policy, lease, LEASE_UNLOCK);
    }
    return true;
}

static void relock(struct policy *policy, struct policy_lease *lease)
{
    lease->relocking = true;
    power_lock_start(policy, lease);
}

void policy_power_lapsed(struct policy *policy, struct policy_lease *lease)
{
    if (!lease->power_level || lease->due_actions & 1U << LEASE_LOCK)
        return;
    lease->power_lapsed = true;
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->state == LEASE_ACTIVE && !lease->operation_under_way)
        relock(policy, lease);
}

void policy_locked(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    bool dropped = lease->unlock_due;

    lease->relocking = lease->unlock_due = false;
    if (!lease_operation_done(policy, lease))
        return;
    lease_due(policy, lease, LEASE_SAVE);
    if (lease->state == LEASE_ACTIVE && (failure || dropped))
        lease_operate(policy, lease, LEASE_UNLOCK); /* some of its GPUs may have been set */
    else if (failure)
        lease_fail(policy, lease, failure);
    else if (lease->power_lapsed)
        relock(policy, lease);
    else if (lease->state == LEASE_ADMITTING)
        lease_open(policy, lease);
}

void policy_unlocked(struct policy *policy, struct policy_lease *lease, const char *failure)
{
    /* A lock that could not be undone stays the lease's, and is tried again at its end. */
    if (!failure)
        power_release(policy, lease, true);
    lease_due(policy, lease, LEASE_SAVE);
    lease_operation_done(policy, lease);
}
