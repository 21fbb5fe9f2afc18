/* A device's way from one tenant to the next. */
#include "daemon/policy/internal.h"

#include <stddef.h>
#include <string.h>

bool device_is_fenced(const struct policy *policy, const struct policy_device *device)
{
    return policy->settings.enforce && device->facts.mode == MODE_MANAGED;
}

bool device_has_cleaner(const struct policy_device *device)
{
    return device->facts.cleaning >= (device->facts.clean == CLEAN_FIRMWARE ? CLEANING_FIRMWARE : CLEANING_SCRUB);
}

bool device_may_clean(const struct policy_device *device)
{
    return device_has_cleaner(device) && (device->clean_ordered || device->facts.clean != CLEAN_OFF);
}

bool device_needs_clean(const struct policy_device *device)
{
    return device_may_clean(device) && (device->clean_ordered || device->dirty_state != DIRTY_NONE);
}

bool device_must_be_clean(const struct policy *policy, const struct policy_device *device)
{
    return device_is_fenced(policy, device) &&
           (device->facts.clean == CLEAN_REQUIRED || device->facts.clean == CLEAN_FIRMWARE);
}

bool device_holds_anothers_data(const struct policy_device *device, uint64_t tenant_id)
{
    return device->dirty_state == DIRTY_UNKNOWN ||
           (device->dirty_state == DIRTY_TENANT && device->last_tenant.id != tenant_id);
}

static bool in_service(const struct policy_device *device)
{
    return device->facts.usable && device->facts.mode != MODE_IGNORE;
}

bool device_is_free(const struct policy_device *device)
{
    return device_state(device) == STATE_READY && device->lease_count == 0 && !device->isolating;
}

bool device_is_nearly_free(const struct policy_device *device)
{
    enum device_state state = device_state(device);

    return state == STATE_READY || state == STATE_CLEANING ||
           (state == STATE_DRAINING && device->holders == HOLDERS_NONE);
}

enum device_state device_state(const struct policy_device *device)
{
    if (!in_service(device))
        return STATE_OFFLINE;
    switch (device->step) {
    case STEP_LEASED:
        return STATE_LEASED;
    case STEP_EVICTING:
        return STATE_DRAINING;
    case STEP_WATCHING:
        if (device->holders == HOLDERS_FOREIGN)
            return STATE_OCCUPIED;
        if (device->overdue)
            return STATE_QUARANTINED;
        return device->awaiting_release ? STATE_DRAINING : STATE_CLEANING;
    case STEP_CLEANING:
        return STATE_CLEANING;
    case STEP_FAILED:
        return STATE_QUARANTINED;
    default:
        return device->drained || device->held || device->facts.kfd_locked ? STATE_OFFLINE : STATE_READY;
    }
}

const char *device_reason(const struct policy_device *device)
{
    if (!device->facts.usable)
        return device->facts.unusable_reason;
    if (device->facts.mode == MODE_IGNORE)
        return "it has Mode=ignore";
    if (device->facts.kfd_locked && !device->reason[0])
        return KFD_LOCKED_REASON;
    if (device->held && !device->reason[0])
        return "it is to be repartitioned";
    return device->reason[0] || !device->drained ? device->reason : device->drain_reason;
}

void device_enter(struct policy *policy, struct policy_device *device, enum device_step step, const char *reason)
{
    if (step == STEP_FAILED || device->step == STEP_FAILED)
        policy->review_due = true;
    histogram_step(device, step, policy->now);
    device->step = step;
    device->generation++;
    device->since = policy->now;
    device->lease = NULL;
    device_set_remove(&policy->held_alone, device_slot(policy, device));
    device->holders = HOLDERS_NONE;
    device->overdue = device->restores_power = false;
    device->due_actions &= ~(1U << DEVICE_SCAN | 1U << DEVICE_CLEAN | 1U << DEVICE_CLEAN_SLICE);
    words_set(device->reason, sizeof(device->reason), reason);
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
    if (step != STEP_LEASED)
        isolation_settle(policy, device);
}

static void finish(struct policy *policy, struct policy_device *device)
{
    device->clean_ordered = false;
    device_enter(policy, device, STEP_IDLE, "");
    device->isolation_due |= device->isolated != (device_isolation_wish(policy, device) == WISH_ON);
    isolation_settle(policy, device);
}

static void start_cleaning(struct policy *policy, struct policy_device *device)
{
    unsigned slot = device_slot(policy, device);

    if (device->awaiting_release || device->holders != HOLDERS_NONE)
        device->left_at = policy->now;
    device->awaiting_release = false;
    device_enter(policy, device, STEP_CLEANING, "");
    device->restores_power = policy->power[gpu_slot_of(slot)].owed && power_is_free(policy, slot);
    device_due(policy, device, DEVICE_CLEAN);
}

void device_start_handover(struct policy *policy, struct policy_device *device)
{
    if (!in_service(device) || device->facts.kfd_locked) {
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
        finish(policy, device); /* anyone may dirty it again at once */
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
    words_set(device->reason, sizeof(device->reason), description);
    device_due(policy, device, DEVICE_SAVE);
    note_overdue(policy, device);
    policy->schedule_due = true;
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

/* From the search for holders, which waits for whatever that try has left running. */
void policy_clean_interrupted(struct policy *policy, struct policy_device *device)
{
    if (device_is_fenced(policy, device))
        device_start_handover(policy, device);
    else
        start_cleaning(policy, device);
}

/* A scrub counts only while the rules accept it and it is thought to work. */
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
    words_set(device->facts.cleaner_remark, sizeof(device->facts.cleaner_remark), remark);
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

void policy_device_failed(struct policy *policy, struct policy_device *device, const char *reason)
{
    char ending[REASON_SIZE] = "";

    words_append(ending, sizeof(ending), "GPU %s was quarantined: %s", device->facts.id, reason);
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

bool policy_may_order_clean(const struct policy_device *device, struct refusal *refusal)
{
    const char *id = device->facts.id;

    if (!in_service(device))
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s cannot be cleaned: %s", id, device_reason(device));
    if (device->facts.kfd_locked)
        return refuse(refusal, REFUSED_UNAVAILABLE, "GPU %s cannot be cleaned: " KFD_LOCKED_REASON, id);
    if (device->lease)
        return refuse(refusal, REFUSED_BUSY,
                      "GPU %s is leased to %s and is cleaned when that ends; `gpuvalet revoke %s` "
                      "ends it now",
                      id, device->lease->request.tenant.name, id);
    if (device->step == STEP_FAILED && device->lease_count > 0)
        return refuse(refusal, REFUSED_BUSY, "the last lease of GPU %s is still ending: try again", id);
    return true;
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
    words_set(device->drain_reason, sizeof(device->drain_reason), reason);
    device_due(policy, device, DEVICE_SAVE);
    policy->review_due = true;
}

void policy_hold(struct policy *policy, struct policy_device *device, bool held)
{
    device->held = held;
    device_due(policy, device, DEVICE_SAVE);
    policy->schedule_due = true;
}

uint64_t device_deadline(const struct policy_device *device)
{
    return device->holders == HOLDERS_TENANT && !device->overdue ? device->holder_deadline : slices_deadline(device);
}

void policy_device_timer(struct policy *policy, struct policy_device *device)
{
    if (device->lease)
        slices_timer(policy, device);
    else
        note_overdue(policy, device);
    device_due(policy, device, DEVICE_SAVE);
}
