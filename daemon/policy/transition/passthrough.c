#include "daemon/policy/transition/passthrough.h"

#include "common/base/text.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/handover.h"
#include "daemon/policy/transition/sharing.h"

#include <assert.h>

static void book_to(struct policy *policy, struct policy_device *device, const struct tenant *tenant, uint64_t id)
{
    device->last_tenant = *tenant;
    device->last_lease_id = id;
    device->dirty_state = device->vram = DIRTY_UNKNOWN;
    device_due(policy, device, DEVICE_SAVE);
}

void passthrough_before_listing(struct policy *policy, const struct device_listing *listings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct policy_device *device = &policy->devices[listings[i].slot];
        const struct policy_device *first = device - listings[i].slot % PARTITIONS_PER_GPU;

        if (device != first && first->absence != ABSENCE_NONE)
            book_to(policy, device, &first->last_tenant, first->last_lease_id);
    }
}

static void add_device(struct policy *policy, struct policy_lease *lease, unsigned slot)
{
    struct policy_device *device = &policy->devices[slot];

    device_end_leases(policy, device, END_GPU_LOST, "a VM has all of its GPU");
    device_set_add(&lease->devices, slot);
    device->lease_count++;
    device_take_lease(policy, device, lease);
    book_to(policy, device, &lease->request.tenant, lease->id);
    device->awaiting_release = true;
    lease_due(policy, lease, LEASE_SAVE);
}

static void drop_device(struct policy *policy, struct policy_lease *lease, unsigned slot)
{
    struct policy_device *device = &policy->devices[slot];

    device_set_remove(&lease->devices, slot);
    device->awaiting_release = false;
    device_lose_lease(policy, device, lease);
    if (--device->lease_count == 0)
        device_start_handover(policy, device);
    lease_due(policy, lease, LEASE_SAVE);
}

static void follow_gpus(struct policy *policy, struct policy_lease *lease)
{
    struct device_set whole = {0};

    FOR_EACH_DEVICE(slot, &lease->devices) {
        const struct policy_device *device = &policy->devices[slot];
        struct device_set siblings = devices_of_gpu(policy, slot);
        char reason[REASON_SIZE] = "";

        if (device_set_empty(&siblings)) {
            text_append(reason, sizeof(reason), "GPU %s went away: the kernel no longer lists it", device->facts.id);
            policy_end(policy, lease, END_GPU_LOST, reason);
            return;
        }
        whole = device_set_either(&whole, &siblings);
    }

    struct device_set added = device_set_without(&whole, &lease->devices);
    struct device_set dropped = device_set_without(&lease->devices, &whole);
    FOR_EACH_DEVICE(slot, &added)
        add_device(policy, lease, slot);
    FOR_EACH_DEVICE(slot, &dropped)
        drop_device(policy, lease, slot);
}

/* A GPU that was leased as it was, under another driver, may return or go before the lease has begun. */
static void check_still_whole(struct policy *policy, struct policy_lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->devices)
        if (policy->devices[slot].facts.partitioned || !device_set_has(&policy->listed, slot))
            policy_end(policy, lease, END_GPU_LOST, "its GPU was partitioned or removed before the lease began");
}

void passthrough_review(struct policy *policy)
{
    struct policy_lease *lease;

    TAILQ_FOREACH(lease, &policy->granted, link) {
        if (request_kind(&lease->request)->passthrough && lease->state == LEASE_ADMITTING)
            check_still_whole(policy, lease);
        if (!lease_outlasts_driver(lease) || lease->outer_id)
            continue;
        if (lease->state == LEASE_ACTIVE)
            follow_gpus(policy, lease);
        /* An ending lease counts too: the VM may have come and gone before the move was seen. */
        struct device_set listed = device_set_both(&lease->devices, &policy->listed);
        FOR_EACH_DEVICE(slot, &listed) {
            struct policy_device *device = &policy->devices[slot];

            if (device->facts.usable || device->last_lease_id != lease->id)
                continue;
            device->absence = ABSENCE_VM;
            device_due(policy, device, DEVICE_SAVE);
        }
    }
}

void policy_spell_began(struct policy *policy, struct policy_device *device, const struct tenant *driver, uint64_t id)
{
    assert(device_begins_spell(device));
    book_to(policy, device, driver, id);
    device->absence = ABSENCE_SPELL;
    device->awaiting_release = false;
}

void policy_device_rebound(struct policy *policy, struct policy_device *device)
{
    if (device->absence == ABSENCE_NONE && device->lease_count == 0 && !device->awaiting_release)
        book_to(policy, device, &(struct tenant){0}, 0);
}

void policy_vm_started(struct policy *policy, struct policy_lease *lease)
{
    lease->vm_started = true;
    lease_due(policy, lease, LEASE_SAVE);
    policy->schedule_due = true;
}
