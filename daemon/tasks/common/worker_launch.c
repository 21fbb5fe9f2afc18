#include "daemon/tasks/common/worker_launch.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/spawn.h"

#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORKER_PATH GPUVALET_LIBEXECDIR "/gpuvalet-worker"

/* From a range that systemd and the distributions leave unused. */
#define FIRST_WORKER_UID 0x70760000U

_Static_assert(WORKER_START_GPUS_MAX >= GPU_MAX * PARTITION_MAX, "a lease may have every device");

void worker_launch_init(struct worker_launch *launch, unsigned record)
{
    *launch = (struct worker_launch){.uid = FIRST_WORKER_UID + record};
    launch->cgroup = launch->socket = launch->report = launch->doorbell_registry = launch->memory_record = -1;
    launch->usage_table = launch->timeslice_commands = launch->timeslice_reports = -1;
}

void worker_launch_add_gpu(struct worker_launch *launch, const struct host *host, const struct partition *partition)
{
    struct stat node;
    char path[32];

    launch->start.gpu_ids[launch->start.gpu_count++] = partition->gpu_id;
    TEXT_FORMAT(path, "/dev/dri/renderD%u", partition->render_minor);
    if (stat(path, &node) == 0 && (!host_has_gate(host) || !(node.st_mode & S_IWOTH)))
        launch->node_group = node.st_gid;
}

static bool place(int fd, int number)
{
    return fd < 0 || dup2(fd, number) >= 0;
}

static bool place_descriptors(const struct worker_launch *launch, int socket, int report)
{
    return socket >= 0 && report >= 0 && place(socket, WORKER_SOCKET_FD) && place(report, WORKER_REPLY_FD) &&
           place(launch->doorbell_registry, DOORBELL_REGISTRY_FD) &&
           place(launch->timeslice_commands, TIMESLICE_COMMANDS_FD) &&
           place(launch->timeslice_reports, TIMESLICE_REPORTS_FD) && place(launch->usage_table, USAGE_TABLE_FD) &&
           place(launch->memory_record, MEMORY_RECORD_FD);
}

static bool drop_privileges(const struct worker_launch *launch)
{
    return geteuid() != 0 || (setgroups(launch->node_group ? 1 : 0, &launch->node_group) == 0 &&
                              setresgid(launch->uid, launch->uid, launch->uid) == 0 &&
                              setresuid(launch->uid, launch->uid, launch->uid) == 0);
}

/* After the change of user, which would cancel it. */
static bool follow_parent(pid_t parent)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
}

static _Noreturn void become_worker(const struct worker_launch *launch, pid_t parent)
{
    const char *const arguments[] = {"gpuvalet-worker", WORKER_PROTOCOL, NULL};
    char *const environment[] = {NULL};
    struct error error;

    /* Under a tenant's memory limit, a process that the OOM killer spares would try for ever. */
    if (launch->limited && (file_write("0", "/proc/self/oom_score_adj") < 0 || cgroup_move(launch->cgroup, 0) < 0))
        _exit(1);

    int socket = fcntl(launch->socket, F_DUPFD_CLOEXEC, WORKER_FDS_END);
    int report = fcntl(launch->report, F_DUPFD_CLOEXEC, WORKER_FDS_END);
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0); /* that was for the daemon alone */
    if (place_descriptors(launch, socket, report) && chdir("/") == 0 && drop_privileges(launch) &&
        (!launch->dies_with_parent || follow_parent(parent)) && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        execve(WORKER_PATH, (char *const *)arguments, environment);
    error_set(&error, -errno, "cannot run %s: %m", WORKER_PATH);
    worker_reply_send(report, -EIO, NULL, &error);
    _exit(1);
}

pid_t worker_launch_start(const struct worker_launch *launch, const struct host *host, int our_socket)
{
    const int keep[] = {launch->socket,
                        launch->report,
                        launch->doorbell_registry,
                        launch->memory_record,
                        launch->usage_table,
                        launch->timeslice_commands,
                        launch->timeslice_reports,
                        launch->cgroup};
    pid_t parent = getpid();
    int r = worker_start_send(our_socket, &launch->start);
    pid_t pid = r < 0 ? r : spawn(launch->limited ? host->tasks_cgroup : launch->cgroup, keep, COUNT_OF(keep));

    if (pid == 0)
        become_worker(launch, parent);
    return pid;
}

void worker_launch_close(struct worker_launch *launch)
{
    int *const fds[] = {&launch->socket,
                        &launch->report,
                        &launch->doorbell_registry,
                        &launch->memory_record,
                        &launch->usage_table,
                        &launch->timeslice_commands,
                        &launch->timeslice_reports,
                        &launch->cgroup};

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        scope_close(fds[i]);
}
