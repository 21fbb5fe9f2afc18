/* Starts a brokered lease's worker. */
#include "daemon/state/lease.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/spawn.h"
#include "daemon/state/device.h"
#include "daemon/tasks/common/worker_launch.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

enum {
    START_SECONDS = 30
};

static int plan_launch(const struct tenancy *tenancy, struct launch *launch, struct error *error)
{
    const struct server *server = tenancy->server;

    launch_init(launch, tenancy->record, NULL);
    FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
        struct holder_search place;
        if (!station_locate(server, slot, &place) || !place.partition->gpu_id)
            return error_set(error, -ENODEV,
                             "a brokered lease needs KFD, which does not list GPU %s: see `gpuvalet doctor`",
                             server->policy.devices[slot].facts.id);
        launch_add_gpu(launch, server, place.partition);
    }
    if (server->options.root[0])
        return error_set(error, -ENODEV, "a brokered lease needs real devices, and the daemon runs with --root");
    return 0;
}

static void on_report(evutil_socket_t fd, short what, void *argument)
{
    struct tenancy *tenancy = argument;
    struct server *server = tenancy->server;
    char report[REASON_SIZE] = "";
    struct error error;

    server_wake(server);
    if (!(what & EV_READ))
        error_set(&error, -ETIMEDOUT, "the worker was not ready within %d seconds; see `dmesg`", START_SECONDS);
    else if (read(fd, report, sizeof(report) - 1) <= 0)
        error_set(&error, -ECHILD, "the worker died before it was ready");
    else
        error_set(&error, -EIO, "the worker cannot start: %s", report);
    close(fd);
    bool ready = strcmp(report, "ready") == 0;
    if (ready)
        tenancy_watch_worker(tenancy);
    tenancy->began_at = wall_time(server->policy.now);
    policy_opened(&server->policy, &tenancy->lease, ready ? NULL : error.text);
    server_settle(server);
}

static int launch_worker(struct tenancy *tenancy, struct launch *launch)
{
    struct server *server = tenancy->server;
    AUTO_CLOSE int cgroup = server_has_gate(server) ? cgroup_open_by_id(server->cgroup_root, tenancy->cgroup_id) : -1;
    int ends[2];

    if (server_has_gate(server) && cgroup < 0)
        return cgroup;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    tenancy->worker_socket = ends[0];
    AUTO_CLOSE int socket = ends[1];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    struct worker_terms *terms = &launch->terms;
    bool limited = cgroup >= 0 && cgroup_id_at(cgroup, "..") != cgroup_id(server->helpers_cgroup);
    int r = worker_terms_make(terms, server, &tenancy->lease, limited);
    if (r == 0 && tenancy->lease.timeslice.sliced)
        r = pacing_make(tenancy, terms->timeslice);
    if (r < 0)
        return r;
    const int keep[] = {socket,
                        writer,
                        terms->doorbell_book,
                        terms->memory_book,
                        terms->usage_table,
                        terms->timeslice[0],
                        terms->timeslice[1],
                        cgroup};
    pid_t pid = spawn(limited ? server->tasks_cgroup : cgroup, keep, COUNT_OF(keep));
    /* Under a tenant's memory limit, a process that the OOM killer spares would try for ever. */
    if (pid == 0 && limited && (file_write("0", "/proc/self/oom_score_adj") < 0 || cgroup_move(cgroup, 0) < 0))
        _exit(1);
    if (pid == 0)
        launch_become_worker(launch, socket, writer);
    AUTO_CLOSE int pidfd = pid < 0 ? pid : process_open(pid);
    if (pidfd < 0)
        return pidfd;
    pidref_make(pid, pidfd, &tenancy->worker.pidref);
    event_assign(&tenancy->worker_report, server->events, fd_take(&reader), EV_READ, on_report, tenancy);
    event_add(&tenancy->worker_report, &(struct timeval){.tv_sec = START_SECONDS});
    return 0;
}

void tenancy_start_worker(struct tenancy *tenancy)
{
    struct launch launch;
    struct error error;
    int r = plan_launch(tenancy, &launch, &error);

    if (r == 0 && (r = launch_worker(tenancy, &launch)) < 0)
        error_set(&error, r, "cannot start the worker: %m%s",
                  r == -ENOSPC ? "; an admin must free some space in /run" : "");
    worker_terms_close(&launch.terms);
    /* Its user may have let go of what earlier leases left. */
    kept_memory_review_again(tenancy->server);
    if (r < 0)
        policy_opened(&tenancy->server->policy, &tenancy->lease, error.text);
}
