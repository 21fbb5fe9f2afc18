#include "daemon/engine/dispatch.h"

#include "common/base/quantity.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/lease/booking_notices.h"
#include "daemon/engine/lease/grant.h"
#include "daemon/engine/lease/handover.h"
#include "daemon/engine/lease/isolation.h"
#include "daemon/engine/lease/power.h"
#include "daemon/engine/lease/timeslice.h"
#include "daemon/engine/lease/usage.h"
#include "daemon/engine/lease/waiting.h"
#include "daemon/engine/machine/bookings.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/history_trim.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/engine/machine/resets.h"
#include "daemon/engine/machine/spells.h"
#include "daemon/loop/log.h"
#include "daemon/report/audit.h"
#include "daemon/state/records.h"

#include <assert.h>
#include <inttypes.h>

enum {
    RENUMBER_MS = 500
};

struct gpu_names {
    char text[REASON_SIZE / 2];
};

static struct gpu_names gpus_of(const struct lease *lease)
{
    struct gpu_names names;

    devices_describe(lease->engine->policy, &lease->model.devices, names.text, sizeof(names.text));
    return names;
}

/* Detached jobs wait by the thousand, and `gpuvalet jobs` has the reason. */
static void warn_of_stall(struct lease *lease)
{
    if (lease->model.state == LEASE_WAITING && !lease->job_id)
        lease_notify(lease, "still waiting, but %s", lease->model.ending.text);
}

static void announce_grant(struct lease *lease)
{
    if (lease->model.backfill.ends_by)
        lease_notify(lease, "this lease fills a gap before an earlier request can start, so it cannot be extended");
    grant_announce(lease);
}

static void warn_of_expiry(struct lease *lease)
{
    if (lease->model.state == LEASE_ACTIVE &&
        !bookings_allow_extension(lease->engine->policy, &lease->model, 1000, NULL))
        lease_warn(lease, "expiring",
                   "your lease of %s ends in %s, and its processes with it, because a booking follows",
                   gpus_of(lease).text, duration_format(lease->model.expires_at - lease->engine->loop->now).text);
    else if (lease->model.state == LEASE_ACTIVE && lease->model.backfill.ends_by)
        lease_warn(lease, "expiring", "your lease of %s ends in %s, and its processes with it", gpus_of(lease).text,
                   duration_format(lease->model.expires_at - lease->engine->loop->now).text);
    else if (lease->model.state == LEASE_ACTIVE)
        lease_warn(lease, "expiring",
                   "your lease of %s ends in %s, and its processes with it; `gpuvalet extend --lease %" PRIu64
                   " 1h` keeps it longer",
                   gpus_of(lease).text, duration_format(lease->model.expires_at - lease->engine->loop->now).text,
                   lease->model.id);
}

static void warn_of_idleness(struct lease *lease)
{
    uint64_t now = lease->engine->loop->now;

    if (lease->model.reclaim_at != NEVER)
        lease_warn(
            lease, "idle", "your %s of %s has been idle for %s and another user waits; use it within %s or it ends",
            lease_is_user_wide(&lease->model) ? "reservation" : "lease", gpus_of(lease).text,
            duration_format(now - lease->model.idle_since).text, duration_format(lease->model.reclaim_at - now).text);
}

static void forget(struct lease *lease)
{
    struct state *state = lease->engine->state;

    if (lease->job)
        lease->engine->lose_jobs_lease(lease);
    handover_release_cgroup(lease);
    timeslice_remove_pipes(lease);
    record_drop(state, &lease->record);
    for (unsigned i = 0; lease->pods && i < lease->pods->count; i++)
        record_drop(state, &lease->pods->pods[i].record);
    lease_free(state, lease);
    state->changed = true;
}

static void report_quarantine(struct device *device)
{
    audit_quarantine(device->engine->reporter, device);
}

#define ACTION(kind, function) [kind] = {#kind, function}

static const struct {
    const char *name;
    void (*act)(struct lease *lease);
} lease_actions[] = {
    ACTION(LEASE_SAVE, lease_save),
    ACTION(LEASE_ADMIT, grant_admit),
    ACTION(LEASE_LOCK, power_take),
    ACTION(LEASE_OPEN, grant_open),
    ACTION(LEASE_BEGAN, announce_grant),
    ACTION(LEASE_UNLOCK, power_drop),
    ACTION(LEASE_TIMESLICE, timeslice_send_command),
    ACTION(LEASE_CHECK_USAGE, usage_check),
    ACTION(LEASE_CHECK_CLIENT, waiting_check_client),
    ACTION(LEASE_WARN_WANTED, waiting_tell_holder),
    ACTION(LEASE_WARN_OUTSIDE, waiting_tell_outside),
    ACTION(LEASE_WARN_STALLED, warn_of_stall),
    ACTION(LEASE_WARN_EXPIRY, warn_of_expiry),
    ACTION(LEASE_WARN_IDLE, warn_of_idleness),
    ACTION(LEASE_WARN_BOOKING, booking_tell),
    ACTION(LEASE_WARN_TIME_BACK, booking_tell_time_back),
    ACTION(LEASE_CLOSE, access_revoke),
    ACTION(LEASE_ENDED, handover_announce),
    ACTION(LEASE_EVICT, handover_end_lease),
    ACTION(LEASE_FORGET, forget),
};

static const struct {
    const char *name;
    void (*act)(struct device *device);
} device_actions[] = {
    ACTION(DEVICE_SAVE, spells_save_device), ACTION(DEVICE_SCAN, handover_scan),
    ACTION(DEVICE_CLEAN, handover_clean),    ACTION(DEVICE_CLEAN_SLICE, handover_clean_slice),
    ACTION(DEVICE_ISOLATE, isolation_apply), ACTION(DEVICE_QUARANTINED, report_quarantine),
};

static void act(struct engine *engine)
{
    struct action action;

    while (!engine->loop->stopping && policy_next_action(engine->policy, &action)) {
        if (action.device) {
            log_debug("GPU %s: %s", action.device->facts.id, device_actions[action.kind].name);
            device_actions[action.kind].act(engine->state->devices[device_slot(engine->policy, action.device)]);
        } else {
            log_debug("lease %" PRIu64 ": %s", action.lease->id, lease_actions[action.kind].name);
            lease_actions[action.kind].act(lease_of(action.lease));
        }
    }
}

/* Tries again the grants and cleans that have waited for a wipe. True if any has gone ahead. */
static bool resume_wipe_waiters(struct engine *engine)
{
    struct policy_lease *model;
    bool advanced = false;

    if (!engine->due.wipe_waiters)
        return false;
    engine->due.wipe_waiters = false;
    TAILQ_FOREACH(model, &engine->policy->granted, link) {
        struct lease *lease = lease_of(model);

        if (!lease->work.awaits_wipe)
            continue;
        grant_admit(lease);
        if (lease->work.awaits_wipe)
            continue;
        engine->due.wipe_waiters = true; /* the list may have changed, so the rest are left to the next call */
        return true;
    }
    FOR_EACH_DEVICE(slot, &engine->policy->listed) {
        struct device *device = engine->state->devices[slot];

        if (device->work.clean_waits && device->model->step == STEP_CLEANING) {
            handover_clean(device);
            advanced |= !device->work.clean_waits;
        }
    }
    return advanced;
}

/* True if an admission that waited for its process has gone ahead, which may have changed the list. */
static bool resume_process_waiter(struct engine *engine)
{
    struct policy_lease *model;

    TAILQ_FOREACH(model, &engine->policy->granted, link) {
        struct lease *lease = lease_of(model);

        if ((lease->work.awaits_job && !grant_lacks_job(lease)) ||
            (lease->work.awaits_old_cgroup && !grant_meets_old_cgroup(lease))) {
            grant_admit(lease);
            return true;
        }
    }
    return false;
}

static void rescan_if_due(struct engine *engine)
{
    if (!engine->due.rescans)
        return;
    engine->due.rescans = false;
    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (engine->policy->devices[slot].step == STEP_WATCHING)
            handover_rescan_soon(engine->state->devices[slot]);
}

static void on_moved(struct policy_lease *model, void *state)
{
    lease_changed(state, lease_of(model));
}

void dispatch_positions(struct engine *engine)
{
    policy_number_waitlists(engine->policy, on_moved, engine->state);
}

static void on_renumber(void *engine)
{
    dispatch_positions(engine);
}

void dispatch_actions(struct engine *engine)
{
    assert(engine->policy->running);
    do
        act(engine);
    while (!engine->loop->stopping &&
           (resume_wipe_waiters(engine) || resume_process_waiter(engine) || repartition_advance(engine)));
    if (engine->loop->stopping)
        return;

    if (engine->state->lease_count <= FEW_LEASES)
        dispatch_positions(engine);
    else if (engine->policy->positions_stale && !timer_is_set(&engine->renumber))
        timer_set_in(engine->loop, &engine->renumber, RENUMBER_MS, on_renumber, engine);
    resets_store_position(engine);
    rescan_if_due(engine);
    drains_write_if_due(engine);
    bookings_write_if_due(engine);
    history_trim_if_due(engine);
    device_watch_update(engine);
}
