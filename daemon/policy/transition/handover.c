#include "daemon/policy/transition/handover.h"

#include "common/base/text.h"
#include "daemon/policy/model/deadline.h"
#include "daemon/policy/model/device.h"
#include "daemon/policy/model/histogram.h"
#include "daemon/policy/model/isolation.h"
#include "daemon/policy/model/power.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/policy/policy.h"
#include "daemon/policy/queues/action_queue.h"
#include "daemon/policy/transition/isolation.h"
#include "daemon/policy/transition/sharing.h"
#include "daemon/policy/transition/timeslice.h"

#include <assert.h>
#include <string.h>

/* A hand-over lasts from the end of a lease until the device is free. It is not timed if it fails or loses its GPU. */
static void time_handover(struct policy_device *device, enum device_step next, uint64_t now)
{
    struct histogram *histogram = &device->histogram;

    if (next == STEP_EVICTING && device->awaiting_release) {
        histogram->timing = true;
        histogram->began = now;
    }
    if (next == STEP_IDLE && histogram->timing && device->facts.usable)
        histogram_add(histogram, now - histogram->began);
    if (next == STEP_IDLE || next == STEP_FAILED)
        histogram->timing = false;
}

void device_enter(struct policy *policy, struct policy_device *device, enum device_step step, const char *reason)
{
    if (step == STEP_FAILED || device->step == STEP_FAILED)
        policy->review_due = true;
    time_handover(device, step, policy->now);
    device->step = step;
    device->generation++;
    policy->tried_gaps = (struct tried_gaps){0};
    device->since = policy->now;
    device->lease = NULL;
    device_set_remove(&policy->exclusive, device_slot(policy, device));
    device->holders = HOLDERS_NONE;
    device->occupant = NO_TENANT;
    device->overdue = device->restores_power = false;
    device->due_actions &= ~(1U << DEVICE_SCAN | 1U << DEVICE_CLEAN | 1U << DEVICE_CLEAN_SLICE);
    reason_set(device->reason, sizeof(device->reason), reason);
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
    if (step != STEP_LEASED)
        isolation_settle(policy, device);
}

static void finish(struct policy *policy, struct policy_device *device)
{
    device->clean_ordered = false;
    device_enter(policy, device, STEP_IDLE, "");
    device->isolation_due |= device->isolated != (device_isolation_target(policy, device) == TARGET_ON);
    isolation_settle(policy, device);
}

static void start_cleaning(struct policy *policy, struct policy_device *device)
{
    unsigned slot = device_slot(policy, device);

    assert(!device->lease);
    if (device->awaiting_release || device->holders != HOLDERS_NONE)
        device->left_at = policy->now;
    device->awaiting_release = false;
    device_enter(policy, device, STEP_CLEANING, "");
    device->restores_power = policy->power[gpu_slot_of(slot)].owed && power_is_free(policy, slot);
    device_due(policy, device, DEVICE_CLEAN);
}

void device_start_handover(struct policy *policy, struct policy_device *device)
{
    assert(!device->lease);
    if (!device_is_online(device) || device->facts.kfd_locked) {
        device->awaiting_release = false;
        finish(policy, device);
    } else if (device_is_fenced(policy, device)) {
        device_enter(policy, device, STEP_WATCHING, "");
        device->holder_deadline = time_after(policy->now, policy->settings.holder_timeout);
        device_due(policy, device, DEVICE_SCAN);
    } else if (device->awaiting_release || device->clean_ordered ||
               policy->power[gpu_slot_of(device_slot(policy, device))].owed) {
        start_cleaning(policy, device);
    } else {
        finish(policy, device); /* with no fence, anyone may dirty the device again at once */
    }
}

static void note_overdue(struct policy *policy, struct policy_device *device)
{
    if (policy->now < device_deadline(device))
        return;
    device->overdue = true;
    device->since = policy->now;
    device_due(policy, device, DEVICE_QUARANTINED);
}

void policy_scanned(struct policy *policy, struct policy_device *device, enum holders_seen holders,
                    const char *description)
{
    if (holders == HOLDERS_NONE) {
        if (device->step == STEP_WATCHING)
            start_cleaning(policy, device);
        return;
    }
    if (device->step == STEP_IDLE)
        device_enter(policy, device, STEP_WATCHING, "");
    if (!device->awaiting_release)
        holders = HOLDERS_FOREIGN;
    if (holders == device->holders && strncmp(device->reason, description, sizeof(device->reason) - 1) == 0)
        return;
    if (holders == HOLDERS_FOREIGN) {
        device->dirty_state = device->vram = DIRTY_UNKNOWN;
        device->overdue = false;
        policy->review_due |= !device_has_cleaner(device);
    }
    device->holders = holders;
    reason_set(device->reason, sizeof(device->reason), description);
    device_due(policy, device, DEVICE_SAVE);
    note_overdue(policy, device);
    policy->schedule_due = true;
}

void policy_occupant_seen(struct policy *policy, struct policy_device *device, uint64_t tenant_id)
{
    if (device->holders != HOLDERS_FOREIGN || device->occupant == tenant_id)
        return;
    device->occupant = tenant_id;
    policy->review_due = true;
}

void policy_cleaned(struct policy *policy, struct policy_device *device, bool cleaned)
{
    if (cleaned && device->facts.cleaning != CLEANING_SCRUB)
        device->before_scrub = DIRTY_NONE;
    else if (cleaned && device->dirty_state != DIRTY_NONE)
        device->before_scrub = device->dirty_state;
    if (cleaned)
        device->dirty_state = DIRTY_NONE;
    if (device->restores_power)
        policy->power[gpu_slot_of(device_slot(policy, device))].owed = false;
    finish(policy, device);
}

/* A fenced device starts again from the search for holders, which waits for any work that the clean left running. */
void policy_clean_interrupted(struct policy *policy, struct policy_device *device)
{
    if (device_is_fenced(policy, device))
        device_start_handover(policy, device);
    else
        start_cleaning(policy, device);
}

void device_review_scrub(struct policy_device *device)
{
    if (device->dirty_state == DIRTY_NONE && !device_has_cleaner(device))
        device->dirty_state = device->before_scrub;
}

void policy_set_cleaning(struct policy *policy, struct policy_device *device, enum cleaning_level level,
                         const char *remark)
{
    policy->review_due |= device->facts.cleaning != level;
    device->facts.cleaning = level;
    reason_set(device->facts.cleaner_remark, sizeof(device->facts.cleaner_remark), remark);
    device_review_scrub(device);
    sharing_review(policy, device);
    device_due(policy, device, DEVICE_SAVE);
}

void policy_set_canary_failed(struct policy *policy, struct policy_device *device, bool failed)
{
    if (device->canary_failed != failed)
        device_due(policy, device, DEVICE_SAVE);
    device->canary_failed = failed;
}

void policy_set_proofs(struct policy *policy, struct policy_device *device, bool vram_uncleared, bool switch_unproven)
{
    device->facts.vram_uncleared = vram_uncleared;
    device->facts.switch_unproven = switch_unproven;
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
}

void policy_set_handles(struct policy *policy, struct policy_device *device, bool handles_unsafe)
{
    device->facts.handles_unsafe = handles_unsafe;
    policy->schedule_due = true;
}

void policy_vram_is(struct policy *policy, struct policy_device *device, enum dirty_state dirty_state)
{
    if (device->vram == dirty_state)
        return;
    device->vram = dirty_state;
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
}

void policy_device_failed(struct policy *policy, struct policy_device *device, const char *reason)
{
    char ending[REASON_SIZE] = "";

    text_append(ending, sizeof(ending), "GPU %s was quarantined: %s", device->facts.id, reason);
    device_end_leases(policy, device, END_GPU_LOST, ending);
    if (device->dirty_state == DIRTY_NONE)
        device->dirty_state = DIRTY_UNKNOWN;
    device->clean_ordered = false;
    device_enter(policy, device, STEP_FAILED, reason);
    device_due(policy, device, DEVICE_QUARANTINED);
}

void policy_device_reset(struct policy *policy, struct policy_device *device)
{
    if ((device->step == STEP_IDLE || device->step == STEP_WATCHING) && device_may_clean(device) &&
        policy_may_order_clean(device, NULL))
        policy_order_clean(policy, device);
}

void policy_order_clean(struct policy *policy, struct policy_device *device)
{
    device->clean_ordered = true;
    device->vram = DIRTY_UNKNOWN;
    if (device->step == STEP_IDLE || device->step == STEP_FAILED)
        device_start_handover(policy, device);
    else if (device->step == STEP_WATCHING)
        device_due(policy, device, DEVICE_SCAN);
}

void policy_drain(struct policy *policy, struct policy_device *device, bool drained, const char *reason)
{
    if (device->step == STEP_IDLE && device->drained != drained)
        device->since = policy->now;
    device->drained = drained;
    reason_set(device->drain_reason, sizeof(device->drain_reason), reason);
    device_due(policy, device, DEVICE_SAVE);
    policy->review_due = true;
}

void policy_hold(struct policy *policy, struct policy_device *device, bool held)
{
    device->held = held;
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
}

void policy_device_timer(struct policy *policy, struct policy_device *device)
{
    if (device->lease)
        slices_timer(policy, device);
    else
        note_overdue(policy, device);
    device_due(policy, device, DEVICE_SAVE);
}
