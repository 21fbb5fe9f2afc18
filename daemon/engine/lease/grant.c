#include "daemon/engine/lease/grant.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/lease/broker.h"
#include "daemon/engine/lease/health.h"
#include "daemon/engine/lease/usage.h"
#include "daemon/engine/lease/verification.h"
#include "daemon/engine/lease/vram.h"
#include "daemon/report/audit.h"
#include "daemon/state/records.h"
#include "daemon/tasks/lease/admit.h"

#include <errno.h>

enum {
    SLACK_MS = 10000
};

/* --- 1. Admission --- */

/* One device for each GPU whose VRAM may hold anybody else's data. `gpus` has a bit for each GPU to pass over. */
static struct device_set devices_to_wipe(const struct lease *lease, uint64_t gpus)
{
    const struct policy_lease *model = &lease->model;
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &model->devices) {
        struct device *device = lease->engine->state->devices[slot];

        if (model->outer_id || model->adopts || lease_joins(model, device->model) || gpus >> gpu_slot_of(slot) & 1 ||
            !device->model->facts.usable || !vram_may_be_wiped(device) ||
            !vram_needs_wipe(device, &model->request.tenant))
            continue;
        gpus |= UINT64_C(1) << gpu_slot_of(slot);
        device_set_add(&devices, slot);
    }
    return devices;
}

static bool needs_task(const struct lease *lease)
{
    const struct engine *engine = lease->engine;

    FOR_EACH_DEVICE(slot, &lease->model.devices) {
        const struct device *device = engine->state->devices[slot];

        if (device_may_clean(device->model) || vram_may_be_wiped(device) ||
            gpu_has_memory_health(device->gpu->probed) ||
            device_isolation_target(engine->policy, device->model) != TARGET_UNCHANGED)
            return true;
    }
    return engine->state->has_gate;
}

static bool waits_for_wipe(const struct lease *lease, const struct device_set *to_wipe)
{
    FOR_EACH_DEVICE(slot, &lease->model.devices) {
        const struct device *device = lease->engine->state->devices[slot];
        bool wipes = device_set_has(to_wipe, slot);

        /* A device that its tenant has been let into already is no wipe's concern, unless it is to have one. */
        if ((wipes || !device->model->awaiting_release) && vram_holds_up(device, wipes))
            return true;
    }
    return false;
}

/* That canary comes before the first shared lease, since it needs the device to itself. */
static bool needs_switch_canary(const struct lease *lease, const struct device *device)
{
    const struct policy_device *model = device->model;

    return lease->model.request.shared && lease_kind_of(lease)->brokered && model->facts.switch_unproven &&
           model->slices.rule == SLICING_OFF && model->facts.cleaning == CLEANING_FIRMWARE && device_may_clean(model) &&
           device_has_fence(device) && device_isolation_target(lease->engine->policy, model) == TARGET_ON;
}

static void plan_device(const struct lease *lease, const struct device *device, struct admit_device *plan)
{
    const struct policy *policy = lease->engine->policy;
    const struct policy_device *model = device->model;

    device_copy_for_task(device, &plan->device);
    plan->joins = lease_joins(&lease->model, model);
    plan->adopts = lease->model.adopts;
    plan->adopter = lease->who.uid;
    plan->cleans_to_join = device_needs_kernel_isolation(model) && !device_has_had_strangers(model);
    plan->may_clean = device_may_clean(model);
    plan->needs_clean = device_needs_clean(model);
    plan->bars_exempt_use = !device_has_cleaner(model) && device_must_be_clean(policy, model);
    plan->exempt_opens = device->exempt_opens_at_clean;
    plan->isolation = device_isolation_target(policy, model);
    plan->tries_switch = needs_switch_canary(lease, device);
    plan->remembers_power = lease_remembers_power(policy, &lease->model, device->slot);
}

static void plan_health(const struct gpu_health *health, struct admit_device *plan)
{
    plan->reads_health = true;
    plan->may_be_unreadable = health->record.unreadable;
    if (health->judged)
        plan->judged_health = health->counts;
}

static struct lease_cgroup_plan plan_cgroup(const struct lease *lease)
{
    struct lease_cgroup_plan plan = {.lease_id = lease->model.id,
                                     .earlier_id = lease->cgroup_id,
                                     .client = lease->client.pidref,
                                     .user = lease->who.owner ? lease->who.owner : lease->who.uid,
                                     .client_is_command = lease_kind_of(lease)->kills == KILL_CGROUP};

    if (lease->engine->state->has_gate && lease_kind_of(lease)->subject == SUBJECT_OWN_CGROUP)
        plan.kind = lease_kind_of(lease)->brokered ? LEASE_CGROUP_WORKER : LEASE_CGROUP_CLIENT;
    return plan;
}

/* Returns the time to allow. */
static uint64_t plan_admission(const struct lease *lease, const struct device_set *to_wipe, struct admit_input *input)
{
    struct state *state = lease->engine->state;
    struct device_set to_read = health_devices_to_read(lease->engine, &lease->model.devices);
    uint64_t timeout_ms = SLACK_MS;

    input->machine = machine_stamp_of(state);
    input->health_patience_ms = state->config.clean_timeout_ms;
    input->cgroup = plan_cgroup(lease);

    FOR_EACH_DEVICE(slot, &lease->model.devices) {
        struct device *device = state->devices[slot];

        device->work.admitted_generation = device->model->generation;
        timeout_ms = time_after(timeout_ms, state->config.clean_timeout_ms);
        /* A VM may take a GPU as it is from another driver, where nothing can be done to it. */
        if (lease->model.outer_id || !device->model->facts.usable)
            continue;

        struct admit_device *plan = &input->devices[input->count++];
        plan_device(lease, device, plan);
        if (plan->tries_switch)
            timeout_ms = time_after(timeout_ms, state->config.clean_timeout_ms);
        if (device_set_has(&to_read, slot)) {
            plan_health(&device->gpu->health, plan);
            timeout_ms = time_after(timeout_ms, input->health_patience_ms);
        }
        if (device_set_has(to_wipe, slot))
            timeout_ms = time_after(timeout_ms, vram_begin_wipe(device, &lease->model, &plan->wipe));
    }
    return timeout_ms;
}

static void conclude_admission(struct lease *lease, const char *failure);
static void on_admitted(void *owner, const struct task *task);

static void on_cgroup_made(void *owner, const struct task *task)
{
    struct lease *lease = owner;

    lease->cgroup_id = *(const uint64_t *)task->result;
    lease->work.cgroup_failed = task->failure != NULL;
    lease_save(lease);
}

/* Moving a process waits for an RCU grace period, which takes 10 to 20 ms on any CPU, so that is done during the wipe.
 * If this task fails, the admission runs again, makes the cgroup itself, and reports any error. */
static struct task *plan_cgroup_task(struct lease *lease, struct task *admission)
{
    struct lease_cgroup_plan *plan = &((struct admit_input *)admission->input)->cgroup;
    bool wanted = plan->kind == LEASE_CGROUP_CLIENT && !lease->cgroup_id && !lease->work.cgroup_failed;
    struct task *task = wanted ? task_new(lease->engine, &lease_cgroup_task, on_cgroup_made, lease) : NULL;

    if (!task)
        return NULL;
    *(struct lease_cgroup_plan *)task->input = *plan;
    plan->kind = LEASE_CGROUP_NONE;
    task_deliver_before(task, admission);
    return task;
}

bool grant_lacks_job(const struct lease *lease)
{
    return lease->job_id && lease->model.state == LEASE_ADMITTING &&
           (!lease->client.pidref.pid || LIST_EMPTY(&lease->followers) || lease->job_put_back);
}

bool grant_meets_old_cgroup(const struct lease *lease)
{
    pid_t pid = lease->client.pidref.pid;
    const struct policy_lease *model;

    if (lease->model.state != LEASE_ADMITTING || !lease_kind_of(lease)->moves_client || !lease->engine->state->has_gate)
        return false;
    TAILQ_FOREACH(model, &lease->engine->policy->granted, link) {
        const struct lease *earlier = lease_of(model);

        if (model->state == LEASE_ENDING && !earlier->work.evicted && lease_kind_of(earlier)->moves_client &&
            earlier->client.pidref.pid == pid)
            return true;
    }
    return tasks_are_moving(lease->engine, pid); /* for one that has ended in line */
}

void grant_admit(struct lease *lease)
{
    lease->work.awaits_discovery = lease->work.awaits_wipe = false;
    lease->work.awaits_job = grant_lacks_job(lease);
    lease->work.awaits_old_cgroup = grant_meets_old_cgroup(lease);
    if (lease->work.awaits_job || lease->work.awaits_old_cgroup)
        return;
    if (policy_put_back_if_drained(lease->engine->policy, &lease->model)) {
        if (lease->job && lease->model.state == LEASE_WAITING)
            lease->engine->put_job_back(lease);
        return;
    }
    if (lease->model.state != LEASE_ADMITTING || !needs_task(lease)) {
        conclude_admission(lease, NULL);
        return;
    }

    struct device_set to_wipe = devices_to_wipe(lease, 0);
    lease->work.awaits_wipe = waits_for_wipe(lease, &to_wipe);
    if (lease->work.awaits_wipe)
        return;

    struct task *task = task_new(lease->engine, &admit_task, on_admitted, lease);
    if (!task)
        return;
    task->tag = loop_next_sequence(lease->engine->loop);

    uint64_t timeout_ms = plan_admission(lease, &to_wipe, task->input);
    struct task *cgroup_task = device_set_empty(&to_wipe) ? NULL : plan_cgroup_task(lease, task);
    task_start(task, timeout_ms);
    if (cgroup_task)
        task_start(cgroup_task, SLACK_MS);
}

/* Returns a bit for each GPU that was to be wiped. */
static uint64_t end_wipes(struct lease *lease, const struct task *task)
{
    const struct admit_input *input = task->input;
    const struct admit_result *result = task->result;
    uint64_t gpus = 0;

    for (unsigned i = 0; i < input->count; i++) {
        struct device *device = lease->engine->state->devices[input->devices[i].device.slot];
        const struct wipe_result *wipe = &result->devices[i].wipe;

        if (!input->devices[i].wipe.wanted)
            continue;
        gpus |= UINT64_C(1) << gpu_slot_of(device->slot);
        vram_end_wipe(device, &input->devices[i].wipe, wipe);
        if (!task->failure && wipe->failure.text[0] && device_has_fence(device))
            lease_notify(lease, "GPU %s may hold an earlier user's data: %s", device->model->facts.id,
                         wipe->failure.text);
    }
    return gpus;
}

static void take_device_result(struct lease *lease, struct device *device, const struct admit_device_result *result,
                               bool admitted)
{
    const struct policy_device *model = device->model;

    /* Only Clean=best-effort lets it come to this. */
    if (admitted && result->opened_by_exempt && !result->registers.cleaned && model->facts.clean != CLEAN_OFF &&
        model->dirty_state == DIRTY_NONE)
        lease_notify(lease,
                     "GPU %s cannot be cleaned, and an exempt process such as root's has opened it: it may hold that "
                     "one's data",
                     model->facts.id);
    if (!model->awaiting_release)
        device->newest_client = result->newest_client;
    if (result->registers.cleaned || result->registers.failure[0])
        device_note_clean(device, &result->registers);
    if (result->isolation != TARGET_UNCHANGED)
        policy_isolation_seen(lease->engine->policy, device->model, result->isolation == TARGET_ON,
                              result->isolation_changed);
    if (result->switch_report.detail[0])
        verification_take_switch_report(device, &result->switch_report);
}

/* The device at which an admission has failed. */
struct culprit {
    struct device *device; /* NULL when the failure is only the lease's */
    bool occupied;         /* it is in use, not at fault, and the lease can wait for it */
    bool cleaning;
};

static struct culprit find_culprit(const struct lease *lease, const struct admit_input *input,
                                   const struct admit_result *result)
{
    const struct engine *engine = lease->engine;

    if (result->at_device)
        return (struct culprit){engine->state->devices[input->devices[result->index].device.slot], result->occupied,
                                result->cleaning};
    for (unsigned i = 0; i < input->count; i++) {
        unsigned slot = input->devices[i].device.slot;
        bool busy = admit_wipe_met_neighbour(&result->devices[i]);

        if (result->devices[i].wipe_status >= 0)
            continue;
        /* The waitlist can wait only for a neighbour that the policy knows of. */
        if (busy && !vram_bars(engine->policy, slot, lease->model.request.tenant.id))
            break;
        return (struct culprit){engine->state->devices[slot], busy, !busy};
    }
    return (struct culprit){0};
}

static void on_admitted(void *owner, const struct task *task)
{
    struct lease *lease = owner;
    struct engine *engine = lease->engine;
    const struct admit_input *input = task->input;
    const struct admit_result *result = task->result;
    uint64_t wiped_gpus = end_wipes(lease, task);
    struct culprit culprit = task->failure ? find_culprit(lease, input, result) : (struct culprit){0};

    if (result->machine_changed) {
        FOR_EACH_DEVICE(slot, &lease->model.devices)
            engine->state->devices[slot]->work.admitted_generation = 0;
        lease->work.awaits_discovery = true;
        discovery_request(engine);
        return;
    }
    if (result->cgroup_id)
        lease->cgroup_id = result->cgroup_id;
    for (unsigned i = 0; i < input->count; i++)
        take_device_result(lease, engine->state->devices[input->devices[i].device.slot], &result->devices[i],
                           !task->failure);
    for (unsigned i = 0; i < input->count; i++)
        health_take(engine, gpu_slot_of(input->devices[i].device.slot), &result->devices[i].health, task->tag,
                    !task->failure);

    /* Somebody may have used another of the lease's GPUs meanwhile. */
    struct device_set left_to_wipe = task->failure ? (struct device_set){0} : devices_to_wipe(lease, wiped_gpus);
    bool lacks_cgroup = lease->work.cgroup_failed && input->cgroup.kind == LEASE_CGROUP_NONE;
    if (task->interrupted || ((result->health_changed || lacks_cgroup) && !task->failure) ||
        !device_set_empty(&left_to_wipe)) {
        grant_admit(lease);
    } else if (culprit.device) {
        if (culprit.cleaning)
            counters_add_clean(&engine->reporter->counters, culprit.device->slot, "failed");
        policy_device_unfit(engine->policy, &lease->model, culprit.device->model, culprit.occupied, task->failure);
        if (lease->job && lease->model.state == LEASE_WAITING)
            engine->put_job_back(lease);
    } else {
        conclude_admission(lease, task->failure);
    }
}

static void warn_if_uncleaned(struct lease *lease, const struct device *device)
{
    const struct policy_device *model = device->model;
    bool expected = !device_has_fence(device) && model->dirty_state == DIRTY_UNKNOWN;

    if (device_has_cleaner(model) || model->facts.clean == CLEAN_OFF ||
        (expected && model->facts.clean != CLEAN_BEST_EFFORT) ||
        !device_holds_anothers_data(model, lease->model.request.tenant.id))
        return;
    lease_notify(lease, "GPU %s was not cleaned, so it may hold an earlier user's data and keep yours: %s",
                 model->facts.id, model->facts.cleaner_remark);
}

static void conclude_admission(struct lease *lease, const char *failure)
{
    struct state *state = lease->engine->state;

    if (!failure && !lease->model.outer_id && lease->model.state == LEASE_ADMITTING)
        FOR_EACH_DEVICE(slot, &lease->model.devices) {
            struct device *device = state->devices[slot];

            if (lease->model.adopts)
                lease_notify(lease,
                             "you were on GPU %s already, so it was not cleaned; your processes there go on, and end "
                             "with this lease",
                             device->model->facts.id);
            else
                warn_if_uncleaned(lease, device);
            if (lease_joins(&lease->model, device->model))
                lease->joined_others |= device->model->tenants_mixed;
            else
                device_take_receipt(state, device, &lease->model);
        }
    lease->work.passed_health = !failure;
    policy_admitted(&state->policy, &lease->model, failure);
}

/* --- 3. Opening --- */

static bool is_stored(const struct lease *lease)
{
    FOR_EACH_DEVICE(slot, &lease->model.devices)
        if (lease->engine->state->devices[slot]->unsaved)
            return false;
    return !lease->unsaved;
}

static void conclude_opening(struct lease *lease, const char *failure)
{
    /* Such a lease outlives the command that asked for it. */
    if (!failure && lease_kind_of(lease)->lifetime != LIFETIME_PROCESS)
        pid_watch_stop(&lease->client);
    lease->began_at = wall_time(lease->engine->loop->now);
    policy_opened(lease->engine->policy, &lease->model, failure);
}

void grant_open(struct lease *lease)
{
    struct error error;
    int r;

    if (lease->model.state != LEASE_ADMITTING)
        r = error_set(&error, -ECANCELED, "the lease has ended");
    else if (!is_stored(lease))
        r = error_set(&error, -EIO, "the daemon cannot store the lease: an admin must free some space in %s",
                      lease->engine->host.options.state_directory);
    else
        r = access_allow(lease, &error);

    if (r == 0 && lease_kind_of(lease)->brokered)
        broker_start_worker(lease, conclude_opening);
    else
        conclude_opening(lease, r < 0 ? error.text : NULL);
}

/* --- 4. Announcing --- */

void grant_announce_pods(struct lease *lease)
{
    for (unsigned i = 0; lease->pods && lease->pods->claim[0] && i < lease->pods->count; i++) {
        struct pod *pod = &lease->pods->pods[i];

        if (pod->announced)
            continue;
        audit_join(lease->engine->reporter, lease, pod);
        pod->announced = true;
        record_pod(lease->engine->state, lease, pod); /* after a failure, the next daemon announces the pod again */
    }
}

void grant_announce(struct lease *lease)
{
    /* The lease is stored, so its tenant need not wait for the journal. */
    lease->engine->flush_lease(lease);
    audit_grant(lease->engine->reporter, lease);
    grant_announce_pods(lease);
    usage_begin(lease);
}
