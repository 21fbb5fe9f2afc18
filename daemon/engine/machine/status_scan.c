#include "daemon/engine/machine/status_scan.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/handover.h"
#include "daemon/loop/log.h"
#include "daemon/tasks/machine/read_status.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    PATIENCE_MS = 2000,
    TIMEOUT_MS = 60000
};

struct status_scan {
    bool running, run_again, is_slow;
    uint64_t done_sequence; /* when the last finished scan began */
    struct timer patience;
};

/* Tells one power lock from the next; 0 while none is in force. */
static uint64_t power_sequence_of(const struct policy *policy, unsigned slot)
{
    const struct lease *holder = lease_of(policy->power[gpu_slot_of(slot)].holder);

    if (!holder || !holder->power.level[0] || holder->model.state != LEASE_ACTIVE || holder->model.relocking)
        return 0;
    return holder->locked_sequence + 1;
}

static bool isolation_is_settled(const struct policy_device *device)
{
    return !device->isolating && !(device->lease && device->lease->state == LEASE_ADMITTING);
}

static bool gpu_is_busy(const struct policy *policy, unsigned slot)
{
    struct device_set devices = devices_of_gpu(policy, slot);

    FOR_EACH_DEVICE(each, &devices) {
        const struct policy_device *device = &policy->devices[each];

        if (device->facts.display || device->holders != HOLDERS_NONE ||
            (device->lease && device->lease->idle_since == NEVER))
            return true;
    }
    return policy->power[gpu_slot_of(slot)].holder;
}

static void plan_device(const struct device *device, struct status_device *plan)
{
    const struct policy *policy = device->engine->policy;
    const struct policy_device *model = device->model;

    device_copy_for_task(device, &plan->device);
    if (model->lease && lease_of(model->lease)->pods)
        holder_filter_add_cgroups(&plan->filter, lease_of(model->lease));
    plan->engine_ns = device->processes ? device->processes->engine_ns : 0;
    plan->gpu_is_busy = gpu_is_busy(policy, device->slot);
    plan->reads_isolation = model->facts.has_isolation && isolation_is_settled(model);
    plan->finds_occupants = model->step == STEP_IDLE && device_has_fence(device);
    plan->generation = model->generation;
    plan->power_sequence = power_sequence_of(policy, device->slot);
    plan->was_isolated = model->isolated;
}

/* Another program's power level is reported, and left: writing ours again would start a war. */
static void take_gpu_result(struct device *device, const struct status_device *plan, const struct gpu_usage *usage)
{
    const struct policy *policy = device->engine->policy;
    struct lease *holder = lease_of(policy->power[gpu_slot_of(device->slot)].holder);

    device->gpu->usage = *usage;
    if (!plan->power_sequence || plan->power_sequence != power_sequence_of(policy, device->slot) ||
        !usage->power_level[0] || strcmp(usage->power_level, holder->power.level) == 0 || holder->power_overridden)
        return;
    holder->power_overridden = true;
    lease_notify(holder, "another program has changed the power level of %s from %s to %s", device->gpu->pci,
                 holder->power.level, usage->power_level);
    device->engine->state->changed = true;
}

/* Without memory, status goes without them. */
static void take_processes(struct device *device, const struct gpu_processes *found)
{
    free(device->processes);
    device->processes = found->count ? malloc(sizeof(*found)) : NULL;
    if (device->processes)
        *device->processes = *found;
    device->processes_generation = device->model->generation;
}

static void take_device_result(struct device *device, const struct status_device *plan,
                               const struct read_status_result *all)
{
    struct policy *policy = device->engine->policy;
    struct policy_device *model = device->model;
    const struct status_device_result *result = &all->devices[device->slot];

    if (plan->generation == model->generation) {
        if (result->isolation >= 0 && isolation_is_settled(model) && plan->was_isolated == model->isolated)
            policy_isolation_seen(policy, model, result->isolation, false);
        if (result->occupied)
            policy_scanned(policy, model, HOLDERS_FOREIGN, result->occupants.text);
        take_processes(device, &result->processes);
    }
    if (result->occupied && model->step == STEP_WATCHING)
        handover_rescan_soon(device);
}

static void on_read(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct status_scan *scan = engine->status_scan;
    const struct read_status_input *input = task->input;
    const struct read_status_result *result = task->result;

    if (task->failure)
        log_message(LOG_WARNING, "%s", task->failure);
    if (result->read_hiding)
        engine->state->process_hiding = result->hiding;
    for (const struct status_device *plan = input->devices; plan < input->devices + input->count; plan++) {
        unsigned slot = plan->device.slot;

        if (result->gpus[gpu_slot_of(slot)].read)
            take_gpu_result(engine->state->devices[slot], plan, &result->gpus[gpu_slot_of(slot)].usage);
        if (result->devices[slot].read && device_set_has(&engine->policy->listed, slot))
            take_device_result(engine->state->devices[slot], plan, result);
    }
    if (result->machine_changed)
        discovery_request(engine);

    scan->done_sequence = task->tag;
    scan->running = scan->is_slow = false;
    timer_stop(&scan->patience);
    if (scan->run_again && !task->failure)
        status_scan_start(engine);
    else if (scan->run_again)
        scan->done_sequence = loop_next_sequence(engine->loop);
}

static void on_patience_over(void *context)
{
    struct status_scan *scan = context;

    scan->is_slow = true;
}

void status_scan_start(struct engine *engine)
{
    struct status_scan *scan = engine->status_scan;

    scan->run_again = scan->running;
    struct task *task = scan->running ? NULL : task_new(engine, &read_status_task, on_read, engine);
    if (!task)
        return;

    struct read_status_input *input = task->input;
    input->machine = machine_stamp_of(engine->state);
    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (engine->policy->devices[slot].facts.usable)
            plan_device(engine->state->devices[slot], &input->devices[input->count++]);
    scan->running = true;
    timer_set_in(engine->loop, &scan->patience, PATIENCE_MS, on_patience_over, scan);
    task->tag = loop_next_sequence(engine->loop);
    task_start(task, TIMEOUT_MS);
}

bool status_scan_is_over(const struct engine *engine, uint64_t sequence)
{
    return engine->status_scan->done_sequence > sequence || engine->status_scan->is_slow;
}

int status_scan_open(struct engine *engine)
{
    engine->status_scan = calloc(1, sizeof(*engine->status_scan));
    return engine->status_scan ? 0 : -ENOMEM;
}

void status_scan_close(struct engine *engine)
{
    if (engine->status_scan)
        timer_stop(&engine->status_scan->patience);
    free(engine->status_scan);
}
