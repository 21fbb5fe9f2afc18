#include "daemon/tasks/common/worker_launch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORKER_PATH GPUVALET_LIBEXECDIR "/gpuvalet-worker"

/* From a range that systemd and the distributions leave unused. A record's number is added to it. */
#define FIRST_WORKER_UID 0x70760000U

enum {
    CLIENT_FD = 3,
    REPORT_FD = 4,
};

void launch_init(struct launch *launch, unsigned record, const char *option)
{
    static char name[] = "gpuvalet-worker";

    *launch = (struct launch){
        .arguments = {name, (char *)option}, .argument_count = option ? 2 : 1, .uid = FIRST_WORKER_UID + record};
}

void launch_add_gpu(struct launch *launch, const struct server *server, const struct partition *partition)
{
    struct stat node;
    char path[32];

    TEXT_FORMAT(launch->ids[launch->id_count], "%u", partition->gpu_id);
    launch->arguments[launch->argument_count++] = launch->ids[launch->id_count++];
    TEXT_FORMAT(path, "/dev/dri/renderD%u", partition->render_minor);
    if (stat(path, &node) == 0 && (!server_has_gate(server) || !(node.st_mode & S_IWOTH)))
        launch->node_group = node.st_gid;
}

/* By system call: the C library would try to reach threads that a clone has left behind. */
static bool drop_privileges(const struct launch *launch)
{
    return geteuid() != 0 || (syscall(SYS_setgroups, launch->node_group ? 1 : 0, &launch->node_group) == 0 &&
                              syscall(SYS_setresgid, launch->uid, launch->uid, launch->uid) == 0 &&
                              syscall(SYS_setresuid, launch->uid, launch->uid, launch->uid) == 0);
}

/* After the change of user, which would cancel it. */
static bool follow_parent(pid_t parent)
{
    return !parent || (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
}

_Noreturn void launch_become_worker(const struct launch *launch, int socket, int report)
{
    int high_socket = fcntl(socket, F_DUPFD_CLOEXEC, ABOVE_WORKER_FDS);
    int high_report = fcntl(report, F_DUPFD_CLOEXEC, ABOVE_WORKER_FDS);

    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0); /* that was for the daemon alone */
    if (high_socket >= 0 && high_report >= 0 && dup2(high_socket, CLIENT_FD) >= 0 &&
        dup2(high_report, REPORT_FD) >= 0 && worker_terms_place(&launch->terms) && chdir("/") == 0 &&
        drop_privileges(launch) && follow_parent(launch->parent) && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        execve(WORKER_PATH, launch->arguments, launch->terms.environment);
    dprintf(high_report, "cannot run %s: %m", WORKER_PATH);
    _exit(1);
}
