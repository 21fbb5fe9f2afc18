#include "daemon/engine/machine/repartition.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SWITCH_TIMEOUT_MS = 120000
};

struct repartition {
    struct repartition_request request;
    enum {
        DRAINING,
        SWITCHING,
        SETTLING
    } phase;
    struct timer patience;
    struct partition_result result;
    struct error failure;
};

void repartition_plan(const struct engine *engine, const struct repartition_request *request,
                      struct partition_input *input)
{
    const struct gpu *gpu = engine->state->gpus[request->gpu_slot].probed;

    input->wanted = request->wanted;
    input->present = gpu != NULL;
    if (gpu)
        input->gpu = *gpu;
}

static struct device_set listed_devices(const struct policy *policy, unsigned gpu_slot)
{
    struct device_set devices = {0};

    for (unsigned index = 0; index < PARTITIONS_PER_GPU; index++)
        device_set_add(&devices, gpu_slot * PARTITIONS_PER_GPU + index);
    return device_set_both(&devices, &policy->listed);
}

static void hold_devices(struct engine *engine, unsigned gpu_slot, bool held)
{
    for (unsigned slot = gpu_slot * PARTITIONS_PER_GPU; gpu_slot_of(slot) == gpu_slot; slot++)
        if (engine->state->devices[slot])
            policy_hold(engine->policy, &engine->policy->devices[slot], held);
}

void repartition_close(struct engine *engine)
{
    if (engine->repartition)
        timer_stop(&engine->repartition->patience);
    free(engine->repartition);
    engine->repartition = NULL;
}

static bool conclude(struct engine *engine, const char *failure)
{
    struct repartition *repartition = engine->repartition;

    hold_devices(engine, repartition->request.gpu_slot, false);
    repartition->request.done(&repartition->request, &repartition->result, failure);
    repartition_close(engine);
    return true;
}

static void on_switched(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct repartition *repartition = engine->repartition;

    repartition->result = *(const struct partition_result *)task->result;
    repartition->phase = SETTLING;
    TEXT_FORMAT(repartition->failure.text, "%s", task->failure ? task->failure : "");
    if (!task->failure) {
        log_message(LOG_NOTICE, "%s is now in %s", engine->state->gpus[repartition->request.gpu_slot].pci,
                    compute_mode_name(repartition->result.offer.current.compute));
        engine->state->problems.partition.text[0] = '\0';
    }
    discovery_request(engine); /* a switch that failed may still have changed something */
}

static bool is_in_handover(const struct policy_device *device)
{
    return device_state(device) == STATE_CLEANING ||
           (device_state(device) == STATE_DRAINING && device->holders == HOLDERS_NONE) || device->isolating;
}

/* Any KFD context on the host blocks a switch, and those of a scrub or a canary soon go. */
static bool any_scrub_runs(const struct engine *engine)
{
    FOR_EACH_DEVICE(slot, &engine->policy->listed) {
        const struct device *device = engine->state->devices[slot];

        if (device->work.verifying || (device->work.cleaning && device->model->facts.cleaning == CLEANING_SCRUB))
            return true;
    }
    return false;
}

static bool give_up(struct engine *engine, const struct policy_device *busy)
{
    struct repartition *repartition = engine->repartition;

    repartition->result.status =
        error_set(&repartition->failure, -EBUSY, "GPU %s is %s%s. Give it time with --wait%s", busy->facts.id,
                  busy->lease ? "leased to " : "", busy->lease ? busy->lease->request.tenant.name : busy->reason,
                  busy->lease ? ", or use `gpuvalet revoke`" : "");
    return conclude(engine, repartition->failure.text);
}

static bool switch_once_drained(struct engine *engine, const struct device_set *devices)
{
    struct repartition *repartition = engine->repartition;
    const struct repartition_request *request = &repartition->request;
    bool handing_over = false;

    if (!request->is_awaited(request))
        return conclude(engine, "nobody waits for it");
    FOR_EACH_DEVICE(slot, devices) {
        const struct policy_device *device = &engine->policy->devices[slot];

        handing_over |= is_in_handover(device);
        if (!device->lease && device->holders == HOLDERS_NONE)
            continue;
        if (engine->loop->now >= request->give_up_at)
            return give_up(engine, device);
        timer_set(engine->loop, &repartition->patience, request->give_up_at, NULL, NULL);
        return false;
    }
    if (handing_over || any_scrub_runs(engine))
        return false;

    struct task *task = task_new(engine, &partition_switch_task, on_switched, engine);
    if (!task)
        return false;
    repartition_plan(engine, request, task->input);
    repartition->phase = SWITCHING;
    task_start(task, SWITCH_TIMEOUT_MS);
    return true;
}

bool repartition_advance(struct engine *engine)
{
    struct repartition *repartition = engine->repartition;

    if (!repartition || repartition->phase == SWITCHING)
        return false;

    struct device_set devices = listed_devices(engine->policy, repartition->request.gpu_slot);
    if (repartition->phase == DRAINING)
        return switch_once_drained(engine, &devices);
    FOR_EACH_DEVICE(slot, &devices)
        if (is_in_handover(&engine->policy->devices[slot]))
            return false;
    return !discovery_is_busy(engine) &&
           conclude(engine, repartition->failure.text[0] ? repartition->failure.text : NULL);
}

void repartition_begin(struct engine *engine, const struct repartition_request *request)
{
    struct repartition *repartition = engine->repartition ? NULL : calloc(1, sizeof(*repartition));

    if (!repartition) {
        request->done(request, &(struct partition_result){.status = -EBUSY},
                      "another switch is under way; try again after it");
        return;
    }
    engine->repartition = repartition;
    repartition->request = *request;
    hold_devices(engine, request->gpu_slot, true);
}
