#include "daemon/engine/lease/power.h"

#include "common/base/scope.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"
#include "daemon/loop/log.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

enum {
    TRIES = 10 /* for a keeper that cannot start, which may be for good after an upgrade of its libraries */
};

/* The lease's first device on each GPU stands for that GPU: the first that the driver still has, if any. */
static struct device_set first_devices(const struct lease *lease)
{
    struct device *const *devices = lease->engine->state->devices;
    struct device_set firsts = {0};
    const struct device *last = NULL;

    FOR_EACH_DEVICE(slot, &lease->model.devices) {
        bool same_gpu = last && last->gpu == devices[slot]->gpu;

        if (same_gpu && device_partition(last))
            continue;
        if (same_gpu)
            device_set_remove(&firsts, last->slot);
        device_set_add(&firsts, slot);
        last = devices[slot];
    }
    return firsts;
}

void power_plan(const struct lease *lease, struct power_input *input)
{
    const struct engine *engine = lease->engine;
    const struct policy_lease *model = &lease->model;
    struct device_set firsts = first_devices(lease);

    input->keeper = lease->power_keeper.pidref;
    input->client = lease->client.pidref;
    input->outlives_client = lease_is_user_wide(model) || lease_kind_of(lease)->lifetime == LIFETIME_CGROUP;
    input->level = (enum power_level)model->power_level;
    input->in_force = lease->power;
    FOR_EACH_DEVICE(slot, &firsts) {
        const struct device *device = engine->state->devices[slot];
        struct power_gpu *gpu = &input->gpus[input->count++];

        device_copy_for_task(device, &gpu->device);
        gpu->native = lease_has_gpu_natively(engine->policy, model, slot);
        /* A tenant who has a whole GPU open can change its level after the lock has gone. */
        gpu->keeps_saved_level = !device->model->facts.partitioned &&
                                 (model->outer_id || lease_remembers_power(engine->policy, model, slot));
    }
}

static struct task *new_power_task(struct lease *lease, const struct task_kind *kind, task_done *done)
{
    struct task *task = task_new(lease->engine, kind, done, lease);

    if (task)
        power_plan(lease, task->input);
    return task;
}

static uint64_t timeout_of(const struct lease *lease)
{
    return lease->engine->state->config.clean_timeout_ms;
}

static void note_failure(struct lease *lease, const char *failure)
{
    if (failure && !lease->power_failure)
        lease->power_failure = strdup(failure);
}

static void on_keeper_exit(void *context)
{
    struct lease *lease = context;
    struct refusal refusal;

    if (lease->model.power_level && !pid_watch_has_exited(&lease->client) &&
        policy_set_power(lease->engine->policy, &lease->model, 0, &refusal))
        lease_notify(lease, "the stable power state is lost: the process that held it was killed");
}

void power_watch_keeper(struct lease *lease)
{
    pid_watch_start(lease->engine->loop, &lease->power_keeper, on_keeper_exit, lease);
}

static void announce_lock(struct lease *lease, const struct power_input *input)
{
    for (const struct power_gpu *gpu = input->gpus; gpu < input->gpus + input->count; gpu++)
        if (gpu->device.present && gpu->device.gpu.partitioned && !gpu->native)
            lease_notify(lease, "the stable power state applies to all of %s, its other partitions too",
                         gpu->device.gpu.pci);
    if (strcmp(lease->power.level, "perf_determinism") == 0)
        lease_notify(lease, "this GPU has no profile levels, so its stable power state is %s", lease->power.applied);
}

static void on_lock_failed(struct lease *lease, const struct task *task)
{
    struct policy_lease *model = &lease->model;

    if (task->interrupted && model->state < LEASE_ENDING && ++lease->work.power_tries < TRIES) {
        power_take(lease);
        return;
    }
    lease->work.power_tries = 0;
    if (!model->unlock_due)
        note_failure(lease, task->failure);
    if (model->relocking && model->state == LEASE_ACTIVE)
        lease_notify(lease,
                     "the stable power state is lost, as it could not be set again after a reset or a resume: %s",
                     task->failure);
    policy_locked(lease->engine->policy, model, task->failure);
}

static void on_locked(void *owner, const struct task *task)
{
    struct lease *lease = owner;

    /* The new keeper may have died before it had ended the earlier one. */
    if (task->interrupted)
        lease->power_keeper.pidref = ((const struct power_input *)task->input)->keeper;
    if (task->failure) {
        on_lock_failed(lease, task);
        return;
    }
    lease->work.power_tries = 0;
    lease->power = *(const struct power_report *)task->result;
    lease->locked_sequence = loop_next_sequence(lease->engine->loop);
    lease->power_overridden = false;
    power_watch_keeper(lease);
    if (lease->model.relocking)
        log_message(LOG_INFO, "the stable power state of lease %" PRIu64 " is set again: %s", lease->model.id,
                    lease->power.applied);
    else
        announce_lock(lease, task->input);
    policy_locked(lease->engine->policy, &lease->model, NULL);
}

/* `left_alone` has a bit for each GPU slot that still has the level. */
static void start_keeper(struct lease *lease, uint64_t left_alone)
{
    struct task *task = new_power_task(lease, &power_lock_task, on_locked);

    if (!task)
        return;

    struct power_input *input = task->input;
    for (struct power_gpu *gpu = input->gpus; gpu < input->gpus + input->count; gpu++)
        gpu->left_alone = left_alone >> gpu_slot_of(gpu->device.slot) & 1;

    /* The task ends an earlier keeper, but the record is about to forget it. So it is signalled here too, where the
     * kernel can tell it from a later process with its pid without /proc. */
    AUTO_CLOSE int earlier = pidref_open_quickly(&lease->power_keeper.pidref);
    if (earlier >= 0 && pidrefs_are_exact())
        process_signal(earlier, SIGKILL);

    pid_t pid = task_start(task, timeout_of(lease));
    if (task->helper.pidfd < 0)
        return;
    pid_watch_stop(&lease->power_keeper);
    pidref_make(pid, task->helper.pidfd, &lease->power_keeper.pidref);
    lease_save(lease);
}

static void on_checked(void *owner, const struct task *task)
{
    struct lease *lease = owner;
    const struct power_check_result *result = task->result;

    if (task->failure) {
        on_lock_failed(lease, task);
    } else if (result->needs_lock && lease->model.state < LEASE_ENDING && !lease->model.unlock_due) {
        start_keeper(lease, result->left_alone);
    } else {
        power_watch_keeper(lease);
        policy_locked(lease->engine->policy, &lease->model, NULL);
    }
}

void power_take(struct lease *lease)
{
    pid_watch_pause(&lease->power_keeper);
    if (!lease->model.relocking) {
        start_keeper(lease, 0);
        return;
    }

    struct task *task = new_power_task(lease, &power_check_task, on_checked);
    if (task)
        task_start(task, timeout_of(lease));
}

static void on_unlocked(void *owner, const struct task *task)
{
    struct lease *lease = owner;

    if (task->interrupted) {
        power_drop(lease);
        return;
    }
    note_failure(lease, task->failure);
    if (!task->failure)
        pid_watch_stop(&lease->power_keeper);
    policy_unlocked(lease->engine->policy, &lease->model, task->failure);
}

void power_drop(struct lease *lease)
{
    pid_watch_pause(&lease->power_keeper);
    lease->power = (struct power_report){0};
    lease_save(lease);

    struct task *task = new_power_task(lease, &power_unlock_task, on_unlocked);
    if (task)
        task_start(task, timeout_of(lease));
}
