#include "daemon/tasks/clean/scrub_runner.h"

#include "common/base/backoff.h"
#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/child.h"
#include "daemon/tasks/common/worker_launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LONGEST_PAUSE_MS = 64,
    CLOSE_WAIT_MS = 2000,
};

static int set_rules(const struct target *target, int cgroup,
                     int (*set)(const struct gate *, struct gate_rule, uint32_t))
{
    const uint32_t rules[] = {GATE_RULE_CONFINED, target->partition->render_minor, GATE_RULE_KFD};
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        int r = set(&target->host->gate, gate_cgroup(cgroup_id(cgroup)), rules[i]);
        result = result < 0 ? result : r;
    }
    return result;
}

/* A cgroup that a killed task left may have a rule for a minor that is now another GPU's, so each one is new. */
static int open_cgroup(const struct target *target, const char *name, int *cgroup, struct error *error)
{
    const struct host *host = target->host;

    if (!host_has_gate(host))
        return 0;
    if (unlinkat(host->helpers_cgroup, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_set(error, -errno,
                         "cannot remove the cgroup of an earlier worker: %m; it may be stuck, see `dmesg`");
    *cgroup = cgroup_make(host->helpers_cgroup, name);
    if (*cgroup < 0)
        return error_set(error, *cgroup, "cannot make a cgroup for the worker: %m");

    int r = set_rules(target, *cgroup, gate_allow);
    return r < 0 ? error_set(error, r, "cannot open the gate for the worker: %m") : 0;
}

/* Returns the worker's pid. */
static pid_t start(const struct target *target, struct worker_launch *launch, int *report)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int ours = ends[0];
    launch->socket = ends[1];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    *report = ends[0];
    launch->report = ends[1];

    pid_t pid = worker_launch_start(launch, target->host, ours);
    scope_close(&launch->report);
    return pid;
}

/* KFD lets go from a work queue, and says so to nobody. The task's own deadline bounds this wait. */
static int await_release(const struct target *target, pid_t pid, struct error *error)
{
    for (struct backoff backoff = backoff_start(DEADLINE_NEVER, LONGEST_PAUSE_MS);; backoff_wait(&backoff)) {
        struct client_list processes = {0};
        int r = kfd_clients_read(target->root, target->partition, &processes);
        bool lingers = false;

        for (size_t i = 0; i < processes.count; i++)
            lingers |= processes.clients[i].pid == pid;
        client_list_free(&processes);
        if (r < 0)
            return error_set(error, r, "cannot tell whether the worker's KFD context has gone: %m");
        if (!lingers)
            return 0;
    }
}

static size_t count_open_files(const struct target *target)
{
    struct client_list files = {0};
    size_t count = drm_clients_read(target->root, target->gpu, target->partition, &files) == 0 ? files.count : 0;

    client_list_free(&files);
    return count;
}

/* kfd_process_wq_release closes the render node last, and until then that file looks like a hidden holder. Someone else
 * may have opened the node meanwhile, so this gives up. */
static void await_close(const struct target *target, size_t files_before)
{
    struct backoff backoff = backoff_start(CLOSE_WAIT_MS, LONGEST_PAUSE_MS);

    while (count_open_files(target) > files_before && backoff_wait(&backoff))
        continue;
}

static int read_reply(int status, int reader, struct scrub_counts *found, struct error *error)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        return -EINTR;
    if (!WIFEXITED(status))
        return error_set(error, -ECHILD, "the worker died of signal %d", WTERMSIG(status));

    int r = worker_reply_receive(reader, found, error);
    /* Like a shortage of memory, a worker of another release says nothing against the GPU: the task is tried again. */
    if (r == -EPROTONOSUPPORT)
        return -ENOMEM;
    return r == 0 || r == -EOPNOTSUPP || r == -EAGAIN || r == -ENOMEM ? r : -EIO;
}

/* -EINTR when the worker could not start or was killed. */
static int run(const struct target *target, struct worker_launch *launch, struct scrub_counts *found,
               struct error *error)
{
    AUTO_CLOSE int reader = -1;
    int status;
    size_t files_before = count_open_files(target);
    pid_t pid = start(target, launch, &reader);

    if (pid < 0)
        return -EINTR;
    if (waitpid(pid, &status, 0) < 0)
        return error_set(error, -errno, "cannot wait for the worker: %m");

    int r = await_release(target, pid, error);
    await_close(target, files_before);
    return r < 0 ? r : read_reply(status, reader, found, error);
}

int scrub_run(const struct target *target, enum scrub_command command, uint32_t pattern, struct scrub_counts *found,
              struct error *error)
{
    struct worker_launch launch;
    char cgroup_name[32];

    if (target->root[0])
        return error_set(error, -ENODEV, "shaders need real devices, and the daemon runs with --root");
    worker_launch_init(&launch, target->device->record);
    launch.start.mode = WORKER_SCRUB;
    launch.start.command = command;
    launch.start.pattern = pattern;
    worker_launch_add_gpu(&launch, target->host, target->partition);
    launch.dies_with_parent = true;
    TEXT_FORMAT(cgroup_name, "sweep-%u", target->device->slot);

    int r = open_cgroup(target, cgroup_name, &launch.cgroup, error);
    if (r == 0)
        r = run(target, &launch, found, error);
    if (launch.cgroup >= 0) {
        set_rules(target, launch.cgroup, gate_revoke);
        unlinkat(target->host->helpers_cgroup, cgroup_name, AT_REMOVEDIR);
    }
    worker_launch_close(&launch);
    if (r == -EINTR)
        process_give_up();
    return r;
}

enum allocation scrub_probe_allocation(const struct target *target, enum allocation known)
{
    struct scrub_counts answer = {0};
    struct error error;

    if (known != ALLOCATION_UNKNOWN || scrub_run(target, SCRUB_PROBE_VRAM, 0, &answer, &error) < 0)
        return known;
    return answer.thorough ? ALLOCATION_CLEARS : ALLOCATION_LEAKS;
}

enum handles scrub_probe_handles(const struct target *target)
{
    struct scrub_counts answer = {0};
    struct error error;

    if (scrub_run(target, SCRUB_PROBE_HANDLES, 0, &answer, &error) < 0)
        return HANDLES_UNKNOWN;
    return answer.thorough ? HANDLES_SAFE : HANDLES_FAULTY;
}
