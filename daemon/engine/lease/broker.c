#include "daemon/engine/lease/broker.h"

#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/engine/lease/timeslice.h"
#include "daemon/host/holders/doorbells.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"
#include "daemon/state/device.h"
#include "daemon/tasks/common/worker_launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    START_SECONDS = 30
};

static int add_gpus(const struct lease *lease, struct worker_launch *launch, struct error *error)
{
    const struct engine *engine = lease->engine;

    FOR_EACH_DEVICE(slot, &lease->model.devices) {
        const struct partition *partition = device_partition(engine->state->devices[slot]);

        if (!partition || !partition->gpu_id)
            return error_set(error, -ENODEV,
                             "a brokered lease needs KFD, which does not list GPU %s: see `gpuvalet doctor`",
                             engine->policy->devices[slot].facts.id);
        worker_launch_add_gpu(launch, &engine->host, partition);
    }
    if (engine->host.options.root[0])
        return error_set(error, -ENODEV, "a brokered lease needs real devices, and the daemon runs with --root");
    return 0;
}

/* Takes a descriptor or an error. */
static int move_up(int fd)
{
    AUTO_CLOSE int low = fd;

    if (low < 0)
        return low;

    int high = fcntl(low, F_DUPFD_CLOEXEC, WORKER_FDS_END);
    return high < 0 ? -errno : high;
}

/* The files in which the worker accounts for its memory and doorbells, and what its limits follow from. */
static int add_accounting(const struct lease *lease, struct worker_launch *launch)
{
    const struct state *state = lease->engine->state;
    const struct policy_lease *model = &lease->model;
    const struct device *first = state->devices[device_set_next(&model->devices, 0)];
    bool shared = model->request.shared && !model->outer_id;
    struct memory_record_label label = {.lease = model->id, .tenant = model->request.tenant.id};
    int table = -EBADF;

    /* A direct doorbell's queue can neither be paused nor isolated. A registry limits only its own worker's pages, so
     * none comes while an earlier one's are kept. Without a registry, doorbells are relayed. */
    if (state->config.direct_doorbells && !model->request.shared && !lease->work.doorbells_kept)
        launch->doorbell_registry = move_up(doorbells_new_registry(state->options->doorbell_directory));
    launch->memory_record = move_up(memory_record_new(state->options->memory_directory, &label, model->request.owner,
                                                      shared ? device_partition(first)->gpu_id : 0, &table));
    launch->usage_table = move_up(table);

    launch->start.accounted = true;
    launch->start.usage_row = (uint32_t)label.row;
    launch->start.direct_doorbells = launch->doorbell_registry >= 0;
    launch->start.limits = (struct worker_limits){
        .vram_bytes = state->config.brokered_vram,
        .host_bytes = state->config.brokered_host_memory,
        .queues = state->config.brokered_queues,
        .host_gpus = (uint32_t)state->machine.gpu_count,
        .shared = shared,
        .integrated = first->model->facts.integrated,
        .client_limited = launch->limited,
    };
    if (launch->memory_record < 0)
        return launch->memory_record;
    return MIN(launch->usage_table, 0);
}

static void conclude(struct lease *lease, const char *failure)
{
    fd_watch_stop(&lease->work.worker_report);
    timer_stop(&lease->work.worker_deadline);
    if (!failure)
        lease_watch_worker(lease);
    lease->work.on_worker_started(lease, failure);
}

static void on_report(void *context)
{
    struct lease *lease = context;
    struct error error;
    int r = worker_reply_receive(fd_watch_fd(&lease->work.worker_report), NULL, &error);

    if (r == -ECHILD)
        error_set(&error, r, "the worker died before it was ready");
    else if (r < 0)
        error_set(&error, r, "the worker cannot start: %s", error.text);
    conclude(lease, r < 0 ? error.text : NULL);
}

static void on_timeout(void *lease)
{
    struct error error;

    error_set(&error, -ETIMEDOUT, "the worker was not ready within %d seconds; see `dmesg`", START_SECONDS);
    conclude(lease, error.text);
}

static int launch_worker(struct lease *lease, struct worker_launch *launch)
{
    struct engine *engine = lease->engine;
    int ends[2];

    if (engine->state->has_gate) {
        launch->cgroup = cgroup_open_by_id(engine->host.cgroup_root, lease->cgroup_id);
        if (launch->cgroup < 0)
            return launch->cgroup;
        launch->limited = cgroup_id_at(launch->cgroup, "..") != cgroup_id(engine->host.helpers_cgroup);
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    lease->worker_socket = ends[0];
    launch->socket = ends[1];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int reader = ends[0];
    launch->report = ends[1];

    int r = add_accounting(lease, launch);
    launch->start.timesliced = lease->model.timeslice.sliced;
    if (r == 0 && launch->start.timesliced)
        r = timeslice_make_pipes(lease, &launch->timeslice_commands, &launch->timeslice_reports);

    pid_t pid = r < 0 ? r : worker_launch_start(launch, &engine->host, lease->worker_socket);
    AUTO_CLOSE int pidfd = pid < 0 ? pid : process_open(pid);
    if (pidfd < 0)
        return pidfd;
    pidref_make(pid, pidfd, &lease->worker.pidref);
    fd_watch_start(engine->loop, &lease->work.worker_report, fd_take(&reader), on_report, lease);
    timer_set_in(engine->loop, &lease->work.worker_deadline, START_SECONDS * UINT64_C(1000), on_timeout, lease);
    return 0;
}

void broker_start_worker(struct lease *lease, void (*done)(struct lease *lease, const char *failure))
{
    struct worker_launch launch;
    struct error error;

    lease->work.on_worker_started = done;
    worker_launch_init(&launch, lease->record);

    int r = add_gpus(lease, &launch, &error);
    if (r == 0 && (r = launch_worker(lease, &launch)) < 0)
        error_set(&error, r, "cannot start the worker: %m%s",
                  r == -ENOSPC ? "; an admin must free some space in /run" : "");
    worker_launch_close(&launch);
    /* The user may have let go of what earlier leases left, which still counts against the new worker's quota. */
    kept_memory_review_again(lease->engine);
    if (r < 0)
        conclude(lease, error.text);
}
