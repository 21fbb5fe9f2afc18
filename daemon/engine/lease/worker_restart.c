#include "daemon/engine/lease/worker_restart.h"

#include "common/base/scope.h"
#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/broker.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/engine/lease/timeslice.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/tasks/lease/stop_worker.h"

#include <errno.h>
#include <inttypes.h>

enum {
    SLACK_MS = 10000
};

static void give_up(struct lease *lease, const char *failure)
{
    char reason[REASON_SIZE];

    TEXT_FORMAT(reason, "its worker could not be replaced: %s", failure);
    policy_end(lease->engine->policy, &lease->model, END_WORKER_LOST, reason);
}

static void on_started(struct lease *lease, const char *failure)
{
    if (lease->model.state != LEASE_ACTIVE)
        return;
    if (failure) {
        give_up(lease, failure);
        return;
    }
    lease->work.replacing_worker = false;
    lease_save(lease);
    /* A worker starts with its queues paused. */
    timeslice_send_command(lease);
}

static void stop_worker(struct lease *lease);

static void on_stopped(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct lease *lease = lease_find(engine->state, ((const struct stop_worker_input *)task->input)->lease_id);

    if (!lease || lease->model.state != LEASE_ACTIVE)
        return;
    if (task->interrupted) {
        stop_worker(lease);
    } else if (task->failure) {
        give_up(lease, task->failure);
    } else {
        /* The other tenants' slices need not wait for the new worker. */
        if (lease->model.timeslice.sliced)
            policy_timeslice_reported(engine->policy, &lease->model, true, false);
        lease->work.doorbells_kept = ((const struct stop_worker_result *)task->result)->doorbells_kept;
        lease->work.memory_count = kept_memory_review(engine);
        broker_start_worker(lease, on_started);
    }
}

static void stop_worker(struct lease *lease)
{
    const struct state *state = lease->engine->state;
    struct task *task = task_new(lease->engine, &stop_worker_task, on_stopped, lease->engine);

    if (!task)
        return;

    struct stop_worker_input *input = task->input;
    input->lease_id = lease->model.id;
    input->worker = lease->worker.pidref;
    input->queues_timeout_ms = state->config.clean_timeout_ms;
    FOR_EACH_DEVICE(slot, &lease->model.devices)
        device_copy_for_task(state->devices[slot], &input->devices[input->count++]);
    task_start(task, time_after(state->config.clean_timeout_ms, SLACK_MS));
}

void worker_restart_begin(struct lease *lease)
{
    if (lease->work.replacing_worker || (lease->restarting_worker && lease->worker_socket >= 0))
        return;
    log_message(LOG_INFO, "lease %" PRIu64 " gets a new worker, as its client asks", lease->model.id);
    lease->restarting_worker = lease->work.replacing_worker = true;
    lease->socket_lost = false;
    scope_close(&lease->worker_socket);
    lease_save(lease);
    pid_watch_pause(&lease->worker);
    stop_worker(lease);
}

/* Not before the old worker's memory is off the user's account. */
int worker_restart_take_socket(struct lease *lease)
{
    if (lease->work.replacing_worker || lease->worker_socket < 0 ||
        !kept_memory_has_counted(lease->engine, lease->work.memory_count))
        return -EAGAIN;
    lease->restarting_worker = false;
    return fd_take(&lease->worker_socket);
}
