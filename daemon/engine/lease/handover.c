#include "daemon/engine/lease/handover.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/endings.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/notify_command.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/lease/health.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/engine/lease/leftovers.h"
#include "daemon/engine/lease/power.h"
#include "daemon/engine/lease/usage.h"
#include "daemon/engine/lease/verification.h"
#include "daemon/engine/lease/vram.h"
#include "daemon/host/gate/job_marks.h"
#include "daemon/report/audit.h"
#include "daemon/tasks/clean/clean.h"
#include "daemon/tasks/lease/end_lease.h"
#include "daemon/tasks/lease/holder_scan.h"

#include <inttypes.h>
#include <sys/param.h>

enum {
    END_SLACK_MS = 10000,
    SCAN_SLACK_MS = 30000,
    FIRST_RESCAN_MS = 50,
    LAST_RESCAN_MS = 30000, /* a close normally wakes us, but not one through a container's own node */
    CANARY_WORKERS = 3,
};

/* --- 2. Announcing --- */

static void tell_of_end(struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    char gpus[REASON_SIZE / 2];
    char text[2 * REASON_SIZE];

    ending_keep(lease);
    devices_describe(lease->engine->policy, &model->devices, gpus, sizeof(gpus));
    if (model->was_active)
        TEXT_FORMAT(text, "your %s of %s has ended: %s", lease_is_user_wide(model) ? "reservation" : "lease", gpus,
                    model->ending.text);
    else
        TEXT_FORMAT(text, "your %s %" PRIu64 " has ended before it began: %s",
                    model->request.booked ? "booking" : "request", model->id, model->ending.text);
    /* A client says it in its own words. */
    if (lease_is_user_wide(model) && LIST_EMPTY(&lease->followers))
        lease_warn(lease, "ended", "%s", text);
    else
        notify_command_run(lease, "ended", text);
}

void handover_announce(struct lease *lease)
{
    usage_end(lease);
    audit_end(lease->engine->reporter, lease);
    if (lease_ended_unasked(lease))
        tell_of_end(lease);
    leftovers_announce(lease);
    /* Now, so that the reason reaches the tenant before any signal. */
    lease->engine->flush_lease(lease);
}

/* --- 3. Ending the lease's processes --- */

static enum cgroup_fate cgroup_fate_of(const struct lease *lease, bool searches)
{
    enum lease_kill kills = lease_kind_of(lease)->kills;

    /* A caller whose request failed at the last step is still waiting for the answer. */
    if (kills == KILL_HOLDERS || (kills == KILL_CGROUP && !lease->model.was_active))
        return CGROUP_DISSOLVED;
    /* A dead worker's cgroup holds only its child, which may be stuck. A job whose first search for holders timed out
     * has had its grace. */
    return kills == KILL_WORKER || !searches ? CGROUP_KILLED : CGROUP_TERMINATED;
}

/* Says whose processes on the device end with the lease; false for nobody's. Inside a reservation or beside a shared
 * lease the tenant may still have the device, and a device with no fence is anybody's. */
static bool choose_filter(const struct lease *lease, const struct device *device, struct holder_filter *filter)
{
    const struct policy_device *model = device->model;
    bool all_of_tenant = !lease->model.outer_id && !model->lease && !model->tenants_mixed;

    if (!model->awaiting_release || !model->facts.usable || !device_has_fence(device))
        return false;
    *filter = all_of_tenant ? holder_filter_of_tenant(&lease->model.request.tenant, 0) : (struct holder_filter){0};
    holder_filter_add_cgroups(filter, lease);
    return all_of_tenant || filter->cgroup_count > 0;
}

/* An error of a lease's last moment is found while there is still a lease to tell. */
static struct device_set devices_to_read_at_end(const struct lease *lease)
{
    return lease->model.was_active ? health_devices_to_read(lease->engine, &lease->model.devices)
                                   : (struct device_set){0};
}

static void plan_end(const struct lease *lease, bool searches, struct end_lease_input *input)
{
    const struct state *state = lease->engine->state;
    struct device_set to_read = devices_to_read_at_end(lease);

    input->lease_id = lease->model.id;
    input->worker = lease->worker.pidref;
    input->cgroup_id = lease_is_external(&lease->model) ? 0 : lease->cgroup_id;
    input->cgroup_fate = cgroup_fate_of(lease, searches);
    input->grace_ms = state->config.kill_grace_ms;
    input->searches = searches;
    FOR_EACH_DEVICE(slot, &lease->model.devices)
        if (choose_filter(lease, state->devices[slot], &input->devices[input->count].filter))
            device_copy_for_task(state->devices[slot], &input->devices[input->count++].device);
    FOR_EACH_DEVICE(slot, &to_read)
        device_copy_for_task(state->devices[slot], &input->health_devices[input->health_count++]);

    input->unlocks_power = lease->model.power_level != 0;
    if (input->unlocks_power)
        power_plan(lease, &input->power);
    if (lease->model.timeslice.may_be_running) {
        const struct device *sliced = state->devices[device_set_next(&lease->model.devices, 0)];

        input->awaits_queues = sliced->model->lease != NULL;
        device_copy_for_task(sliced, &input->sliced_device);
        input->queues_timeout_ms = state->config.clean_timeout_ms;
    }
}

static void conclude_end(struct lease *lease, const char *failure, bool cgroup_left)
{
    struct engine *engine = lease->engine;

    lease->work.evicted = true;
    lease_look_for_exit(lease);
    job_forget_exit(&engine->host.gate, lease->cgroup_id);
    if (!failure && !cgroup_left)
        access_unconfine(lease);
    if (lease_kind_of(lease)->brokered)
        kept_memory_review(engine);
    policy_evicted(engine->policy, &lease->model, failure);
}

static void start_end(struct lease *lease, bool searches);

static void on_lease_ended(void *lease, const struct task *task)
{
    struct engine *engine = ((struct lease *)lease)->engine;
    const struct end_lease_input *input = task->input;
    const struct end_lease_result *result = task->result;

    for (unsigned i = 0; i < input->health_count; i++)
        health_take(engine, gpu_slot_of(input->health_devices[i].slot), &result->health[i], task->tag, false);
    if (task->interrupted)
        start_end(lease, input->searches);
    /* Any process can stall a search of /proc. The next step searches too, and for as long as it takes. */
    else if (task->failure && result->searching)
        start_end(lease, false);
    else
        conclude_end(lease, task->failure, result->cgroup_left);
}

static void start_end(struct lease *lease, bool searches)
{
    const struct config *config = &lease->engine->state->config;
    struct task *task = task_new(lease->engine, &end_lease_task, on_lease_ended, lease);

    if (!task)
        return;
    plan_end(lease, searches, task->input);
    task->tag = loop_next_sequence(lease->engine->loop);
    task_start(task, time_after(time_after(config->kill_grace_ms, config->clean_timeout_ms), END_SLACK_MS));
}

void handover_end_lease(struct lease *lease)
{
    struct device_set to_read = devices_to_read_at_end(lease);

    /* A VM's GPUs may have changed drivers a moment ago. The end of the discovery brings the lease here again. */
    if (lease_outlasts_driver(&lease->model) && !lease->work.looked_at_end) {
        lease->work.looked_at_end = lease->work.awaits_discovery = true;
        discovery_request(lease->engine);
        return;
    }
    if (lease->engine->state->has_gate || lease->worker.pidref.pid || lease->model.power_level ||
        !device_set_empty(&to_read))
        start_end(lease, true);
    else
        conclude_end(lease, NULL, false);
}

static void on_cgroup_released(void *engine, const struct task *task)
{
    job_forget_exit(&((struct engine *)engine)->host.gate, ((const struct end_lease_input *)task->input)->cgroup_id);
}

void handover_release_cgroup(struct lease *lease)
{
    struct engine *engine = lease->engine;

    if (!lease->cgroup_id || lease->work.evicted || lease->model.was_active || lease_is_external(&lease->model))
        return;
    access_unconfine(lease);

    struct task *task = task_new(engine, &end_lease_task, on_cgroup_released, engine);
    if (!task)
        return;

    struct end_lease_input *input = task->input;
    input->lease_id = lease->model.id;
    input->cgroup_id = lease->cgroup_id;
    input->cgroup_fate = CGROUP_DISSOLVED;
    task->moved = lease->client.pidref.pid;
    task_start(task, END_SLACK_MS);
}

/* --- 4. Waiting for holders --- */

static void on_rescan(void *context)
{
    struct device *device = context;

    if (device->model->step == STEP_WATCHING)
        handover_scan(device);
}

static void rescan_in(struct device *device, uint64_t delay_ms)
{
    device->work.rescan_delay = MIN(delay_ms, LAST_RESCAN_MS);
    timer_set_in(device->engine->loop, &device->work.rescan, device->work.rescan_delay, on_rescan, device);
}

static void take_holders(struct device *device, const struct holder_scan_result *result)
{
    struct policy *policy = device->engine->policy;
    struct error reason = result->reason;

    if (result->has_occupant && !device->model->awaiting_release)
        TEXT_APPEND(reason.text, ", or its user can keep it with `gpuvalet reserve -g %s`", device->model->facts.id);
    policy_scanned(policy, device->model, result->seen, reason.text);
    policy_occupant_seen(policy, device->model, result->has_occupant ? result->occupant : NO_TENANT);
}

static void on_scanned(void *owner, const struct task *task)
{
    struct device *device = owner;
    struct policy *policy = device->engine->policy;
    struct device_work *work = &device->work;
    const struct holder_scan_result *result = task->result;

    work->scanning = false;
    if (result->vram_kept)
        kept_memory_was_seen(device->engine);
    if (task->tag != device->model->generation || task->interrupted) {
        on_rescan(device);
        return;
    }

    if (task->failure && result->searched)
        policy_device_failed(policy, device->model, task->failure);
    else if (task->failure) /* any process can make /proc slow, so the scan is tried again */
        policy_scanned(policy, device->model, HOLDERS_FOREIGN, task->failure);
    else
        take_holders(device, result);

    if (device->model->step == STEP_WATCHING)
        rescan_in(device, work->scan_again || !work->rescan_delay ? FIRST_RESCAN_MS : 2 * work->rescan_delay);
    else
        work->rescan_delay = 0;
}

void handover_scan(struct device *device)
{
    const struct config *config = &device->engine->state->config;
    const struct policy_device *model = device->model;

    device->work.scan_again = device->work.scanning;
    struct task *task = device->work.scanning ? NULL : task_new(device->engine, &holder_scan_task, on_scanned, device);
    if (!task)
        return;

    struct holder_scan_input *input = task->input;
    device_copy_for_task(device, &input->device);
    if (model->awaiting_release)
        input->filter = holder_filter_of_tenant(&model->last_tenant, device->newest_client);
    input->last_tenant = model->last_tenant.id;
    input->settles = model->holders == HOLDERS_NONE;
    input->only_tenant_had_it = model->dirty_state == DIRTY_TENANT;
    input->awaits_work = model->dirty_state != DIRTY_NONE || model->clean_ordered;
    input->grace_ms = config->kill_grace_ms;
    input->work_timeout_ms = config->holder_timeout_ms;

    timer_stop(&device->work.rescan);
    device->work.scanning = true;
    task->tag = model->generation;
    task_start(task, time_after(time_after(config->holder_timeout_ms, config->kill_grace_ms), SCAN_SLACK_MS));
}

void handover_rescan_soon(struct device *device)
{
    if (device->work.scanning)
        device->work.scan_again = true;
    else if (device->work.rescan_delay != FIRST_RESCAN_MS)
        rescan_in(device, FIRST_RESCAN_MS);
}

bool handover_is_scanning(const struct device *device)
{
    return device->work.scanning;
}

/* --- 5. Cleaning --- */

static struct device *sibling(const struct device *device, unsigned partition)
{
    return device->engine->state->devices[gpu_slot_of(device->slot) * PARTITIONS_PER_GPU + partition];
}

static bool needs_wipe(struct device *device, bool with_canary)
{
    const struct policy_device *model = device->model;

    if (!vram_may_be_wiped(device) || (!with_canary && !model->clean_ordered))
        return false;
    return vram_needs_wipe(device, NULL) || (with_canary && (model->facts.verify == VERIFY_ALWAYS ||
                                                             device->canary_ordered || device_failed_canary(device)));
}

/* The policy needs the probes' answers before it puts a second user on a partitioned GPU. */
static bool is_worth_probing(const struct device *device)
{
    return vram_may_be_wiped(device) && device->model->facts.partitioned &&
           device_must_be_clean(device->engine->policy, device->model);
}

/* Chooses every step but the wipe. */
static struct clean_input choose_steps(const struct device *device)
{
    const struct engine *engine = device->engine;
    const struct policy_device *model = device->model;
    const struct verification *known = &device->gpu->verification;
    bool probes_handles = is_worth_probing(device) && known->handles == HANDLES_UNKNOWN &&
                          neighbours_are_idle(engine->policy, device->slot);

    return (struct clean_input){
        .restores_power = model->restores_power,
        .restarts_scheduler = device->was_reset && device_may_clean(model),
        .probes_allocation = probes_handles || (is_worth_probing(device) && known->allocation == ALLOCATION_UNKNOWN),
        .probes_handles = probes_handles,
        .allocation = known->allocation,
        .with_canary = device_needs_canary(engine->state, device),
        .cleans_registers = device_needs_clean(model),
        /* Isolation that we found on stays on, and so does isolation that guards an open GPU. */
        .lifts_isolation = model->isolated_by_us && device_has_fence(device),
        .scrub_is_unproven = known->report.result == VERIFY_UNTRIED || known->report.result == VERIFY_NO_SCRUB};
}

/* Two scrubs on a device would be in each other's way, and one partition's first canary or probe speaks for the rest.
 */
static bool must_wait(const struct device *device, const struct clean_input *steps)
{
    const struct verification *known = &device->gpu->verification;
    bool is_first =
        steps->probes_allocation || (steps->with_canary && (known->report.result == VERIFY_UNTRIED || known->stale));

    for (unsigned i = 0; is_first && i < PARTITIONS_PER_GPU; i++)
        if (sibling(device, i) && sibling(device, i)->work.verifying)
            return true;
    return device->work.cleaning || (steps->with_canary && device->model->isolating);
}

static void quarantine(struct device *device, const char *reason)
{
    counters_add_clean(&device->engine->reporter->counters, device->slot, "failed");
    policy_device_failed(device->engine->policy, device->model, reason);
}

static void conclude_clean(struct device *device, bool with_canary, const struct clean_result *result)
{
    const struct verify_report *report = &result->canary.report;
    struct registers_result registers = result->registers;
    struct error reason;

    device->canary_ordered = false;
    if (report->detail[0])
        verification_take_report(device, report);
    if (with_canary && device_failed_canary(device)) {
        TEXT_FORMAT(reason.text, "%s%s",
                    report->result == VERIFY_FAILED ? "" : "a canary survived an earlier clean, and this time ",
                    report->detail);
        quarantine(device, reason.text);
        return;
    }
    /* A device that was clean already, and only had its canary, has no clean to report. */
    if (registers.cleaned)
        device->cleaned_at = wall_time(device->engine->loop->now);
    registers.cleaned &= device_needs_clean(device->model);
    device_note_clean(device, &registers);
    policy_cleaned(device->engine->policy, device->model, registers.cleaned);
}

/* Clean=off is how an admin gets a GPU with a broken cleaner back, so there a failure is only reported. */
static void take_clean_failure(struct device *device, const char *failure)
{
    if (device->model->facts.clean != CLEAN_OFF || device->model->restores_power) {
        quarantine(device, failure);
        return;
    }
    TEXT_FORMAT(device->clean_failure, "%s", failure);
    policy_cleaned(device->engine->policy, device->model, false);
}

/* A sibling's canary has survived meanwhile, the GPU was reset or woken, or an admin has asked. */
static bool lacks_a_step(struct device *device, const struct clean_input *taken)
{
    return (!taken->with_canary && device_needs_canary(device->engine->state, device)) ||
           (!taken->wipe.wanted && device->model->clean_ordered && needs_wipe(device, false));
}

static void on_cleaned(void *owner, const struct task *task)
{
    struct device *device = owner;
    struct policy *policy = device->engine->policy;
    struct policy_device *model = device->model;
    const struct clean_input *input = task->input;
    const struct clean_result *result = task->result;

    device->work.cleaning = device->work.verifying = false;
    device->was_reset &= !result->restarted_scheduler;
    verification_take_allocation(device, result->allocation);
    verification_take_handles(device, result->handles);
    vram_end_wipe(device, &input->wipe, &result->wipe);
    if (result->canary.lifted_isolation) {
        policy_isolation_seen(policy, model, false, false);
        policy_set_isolation(policy, model, model->isolation_by_hand);
    }

    if (task->tag == model->generation) {
        if (task->interrupted)
            policy_clean_interrupted(policy, model);
        else if (task->failure)
            take_clean_failure(device, task->failure);
        else if (lacks_a_step(device, input))
            device->work.clean_waits = true;
        else
            conclude_clean(device, input->with_canary, result);
    }
    handover_resume_cleans(device);
}

void handover_clean(struct device *device)
{
    struct clean_input steps = choose_steps(device);
    uint64_t step_ms = device->engine->state->config.clean_timeout_ms;
    uint64_t timeout_ms = step_ms;

    steps.wipe.wanted = needs_wipe(device, steps.with_canary);
    device->work.clean_waits = must_wait(device, &steps) || vram_holds_up(device, steps.wipe.wanted);
    if (device->work.clean_waits)
        return;
    if (!clean_has_a_step(&steps)) {
        conclude_clean(device, false, &(struct clean_result){0});
        return;
    }

    struct task *task = task_new(device->engine, &clean_task, on_cleaned, device);
    if (!task)
        return;
    device_copy_for_task(device, &steps.device);
    if (steps.wipe.wanted)
        timeout_ms = time_after(timeout_ms, vram_begin_wipe(device, NULL, &steps.wipe));
    for (int i = 0; steps.with_canary && i < CANARY_WORKERS; i++)
        timeout_ms = time_after(timeout_ms, step_ms);
    device->work.cleaning = true;
    device->work.verifying = steps.with_canary || steps.probes_allocation;
    *(struct clean_input *)task->input = steps;
    task->tag = device->model->generation;
    task_start(task, timeout_ms);
}

void handover_resume_cleans(const struct device *device)
{
    for (unsigned i = 0; i < PARTITIONS_PER_GPU; i++) {
        struct device *other = sibling(device, i);

        if (other && other->work.clean_waits && other->model->step == STEP_CLEANING)
            handover_clean(other);
    }
}

/* --- Between time slices --- */

/* Such a clean is counted, but kept out of the journal and the history, which one every few seconds would flood. */
static void on_slice_cleaned(void *owner, const struct task *task)
{
    struct device *device = owner;
    struct engine *engine = device->engine;

    device->work.cleaning = false;
    if (task->tag == device->model->generation) {
        if (task->interrupted) {
            handover_clean_slice(device);
        } else if (task->failure) {
            quarantine(device, task->failure);
        } else {
            counters_add_clean(&engine->reporter->counters, device->slot,
                               device->model->facts.cleaning == CLEANING_SCRUB ? "scrub" : "firmware");
            policy_slice_cleaned(engine->policy, device->model);
        }
    }
    handover_resume_cleans(device);
}

void handover_clean_slice(struct device *device)
{
    struct task *task = task_new(device->engine, &clean_slice_task, on_slice_cleaned, device);

    if (!task)
        return;
    device_copy_for_task(device, task->input);
    device->work.cleaning = true;
    task->tag = device->model->generation;
    task_start(task, device->engine->state->config.clean_timeout_ms);
}
