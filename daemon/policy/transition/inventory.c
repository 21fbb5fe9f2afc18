/* The events by which devices come, go and change, and by which they are restored after a restart. */
#include "common/base/text.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/handover.h"
#include "daemon/policy/transition/isolation.h"
#include "daemon/policy/transition/passthrough.h"
#include "daemon/policy/transition/sharing.h"
#include "daemon/policy/transition/timeslice.h"

#include <assert.h>

static void end_leases_on(struct policy *policy, unsigned slot, const char *cause)
{
    char reason[REASON_SIZE] = "";
    struct policy_lease *lease;

    text_append(reason, sizeof(reason), "GPU %s went away: %s", policy->devices[slot].facts.id, cause);
    TAILQ_FOREACH(lease, &policy->granted, link)
        if (device_set_has(&lease->devices, slot) && !lease_outlasts_driver(lease))
            policy_end(policy, lease, END_GPU_LOST, reason);
}

static void update_device(struct policy *policy, unsigned slot, const struct device_facts *facts)
{
    struct policy_device *device = &policy->devices[slot];
    bool was_usable = device->facts.usable;
    bool rules_changed = device->facts.mode != facts->mode || device->facts.clean != facts->clean ||
                         device->facts.cleaning != facts->cleaning || device->facts.verify != facts->verify ||
                         device->facts.kfd_locked != facts->kfd_locked;

    /* Anyone may have used the device unseen: under another driver, or with no fence. */
    if (!facts->usable || (policy->running && was_usable && !device_is_fenced(policy, device)))
        device->dirty_state = device->vram = DIRTY_UNKNOWN;
    device->facts = *facts;
    if (facts->usable || !device_set_has(&policy->listed, slot))
        device->absence = ABSENCE_NONE;
    device->used_natively |= !device_is_fenced(policy, device);
    device_review_scrub(device);
    device->isolation_due = true;
    device_due(policy, device, DEVICE_SAVE);
    if (!policy->running)
        return;
    if (was_usable != facts->usable) /* a VM's admission may have counted on the other driver */
        end_leases_on(policy, slot, was_usable ? facts->unusable_reason : "it changed drivers before the lease began");
    sharing_review(policy, device);
    if (device->lease_count == 0 && (was_usable != facts->usable || (rules_changed && device->step != STEP_FAILED)))
        device_start_handover(policy, device);
    isolation_settle(policy, device);
}

/* A VM's GPU is expected back, so requests wait for it and do not turn to an open GPU. */
static bool is_in_pool(const struct policy_device *device, const struct device_facts *facts)
{
    return (facts->usable || device_is_with_vm(device) || device->absence == ABSENCE_VM) && facts->mode != MODE_IGNORE;
}

static struct device_set pool_of(const struct policy *policy, const struct device_listing *listings, size_t count)
{
    struct device_set managed = {0};
    struct device_set open = {0};

    for (size_t i = 0; i < count; i++)
        if (is_in_pool(&policy->devices[listings[i].slot], &listings[i].facts))
            device_set_add(listings[i].facts.mode == MODE_MANAGED ? &managed : &open, listings[i].slot);
    return device_set_empty(&managed) ? open : managed;
}

void policy_set_devices(struct policy *policy, const struct device_listing *listings, size_t count)
{
    struct device_set missing = policy->listed;

    assert(count <= DEVICE_SLOTS);
    policy->listed = (struct device_set){0};
    policy->pool = pool_of(policy, listings, count);
    passthrough_before_listing(policy, listings, count);
    policy->device_count = (unsigned)count;
    for (size_t i = 0; i < count; i++) {
        policy->order[i] = listings[i].slot;
        device_set_add(&policy->listed, listings[i].slot);
        device_set_remove(&missing, listings[i].slot);
    }
    FOR_EACH_DEVICE(slot, &missing) {
        struct device_facts facts = policy->devices[slot].facts;
        facts.usable = facts.other_driver = false;
        reason_set(facts.unusable_reason, sizeof(facts.unusable_reason), "the kernel no longer lists it");
        update_device(policy, slot, &facts);
    }
    for (size_t i = 0; i < count; i++)
        update_device(policy, listings[i].slot, &listings[i].facts);
    if (policy->running)
        passthrough_review(policy);
    policy->review_due = true;
}

void policy_device_added(struct policy *policy, struct policy_device *device)
{
    device->since = policy->now;
}

void policy_device_unused(struct policy *policy, struct policy_device *device)
{
    device->dirty_state = device->before_scrub = DIRTY_NONE;
    device_due(policy, device, DEVICE_SAVE);
}

void policy_device_split_off(struct policy *policy, struct policy_device *device)
{
    const struct policy_device *first = device - device_slot(policy, device) % PARTITIONS_PER_GPU;

    policy_drain(policy, device, first->drained, first->drain_reason);
    policy_hold(policy, device, first->held);
    device->isolation_by_hand = first->isolation_by_hand;
}

void policy_restore_device(struct policy *policy, struct policy_device *device, bool unguarded)
{
    device_set_add(&policy->listed, device_slot(policy, device));
    if (unguarded) {
        device->dirty_state = device->vram = DIRTY_UNKNOWN;
        device->used_natively = true;
    }
}

void policy_restore_power(struct policy *policy, struct policy_device *device, bool owed)
{
    policy->power[gpu_slot_of(device_slot(policy, device))].owed = owed;
}

void policy_resumed(struct policy *policy)
{
    assert(!policy->running);
    policy->running = true;
    policy->review_due = true;
    passthrough_review(policy);
    FOR_EACH_DEVICE(slot, &policy->listed) {
        struct policy_device *device = &policy->devices[slot];
        sharing_review(policy, device);
        slices_advance(policy, device);
        if (device->lease_count == 0 && device->step != STEP_FAILED)
            device_start_handover(policy, device);
        else if (!device->lease && device->step != STEP_FAILED) /* only inner leases are left, and they are ending */
            device_enter(policy, device, STEP_EVICTING, "");
        isolation_settle(policy, device);
    }
}
