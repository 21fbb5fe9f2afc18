#include "client/cli/lease/watcher.h"

#include "client/output/output.h"
#include "client/output/progress.h"
#include "common/base/deadline.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* They take the places of standard input and output, which the watcher must not keep open. */
    CHANNEL_FD = STDIN_FILENO,
    JOB_FD = STDOUT_FILENO,
    /* The last event says why the job ended and what it left behind. The watcher waits this long for a busy daemon. */
    LAST_EVENT_MS = 2000
};

static void watch(struct gpuvalet_lease *lease)
{
    struct pollfd watched[] = {{.fd = gpuvalet_lease_fd(lease), .events = POLLIN}, {.fd = JOB_FD, .events = POLLIN}};
    uint64_t deadline = DEADLINE_NEVER;

    while (gpuvalet_lease_dispatch(lease) == GPUVALET_ACTIVE) {
        say_notices(lease);
        scratch_free();
        if (deadline != DEADLINE_NEVER && (!gpuvalet_lease_is_connected(lease) || deadline_left(deadline) == 0))
            return;
        if (poll(watched, 2, deadline_left(deadline)) > 0 && watched[1].revents) {
            watched[1].fd = -1;
            deadline = deadline_after(LAST_EVENT_MS);
        }
    }
    say_notices(lease);

    bool job_lives = deadline == DEADLINE_NEVER && poll(&watched[1], 1, 0) == 0;
    const char *cause = gpuvalet_lease_cause_name(lease);
    if (cause ? strcmp(cause, "exited") != 0 : job_lives)
        say("lease %" PRIu64 " has ended: %s", gpuvalet_lease_id(lease), gpuvalet_lease_reason(lease));
}

static _Noreturn void be_watcher(int channel, int job)
{
    if (dup2(channel, CHANNEL_FD) < 0 || dup2(job, JOB_FD) < 0 || chdir("/") < 0)
        _exit(EX_OSERR);
    closefrom(STDERR_FILENO + 1);
    (void)prctl(PR_SET_NAME, "gpuvalet-watch");

    struct gpuvalet_lease *lease;
    int r = gpuvalet_lease_receive(CHANNEL_FD, &lease);
    close(CHANNEL_FD);
    if (r == 0)
        watch(lease);
    else if (r != -ECONNRESET) /* which means that `run` got no lease */
        say("cannot watch the lease: %s", gpuvalet_error());
    _exit(EX_OK);
}

/* Forks twice, so that the command finds no child that it did not start. */
static int fork_detached(int channel, int job)
{
    pid_t middle = fork();

    if (middle < 0)
        return -errno;
    if (middle == 0) {
        if (setsid() >= 0 && fork() == 0)
            be_watcher(channel, job);
        _exit(EX_OK);
    }
    /* Where SIGCHLD is ignored this still waits, and then fails. */
    while (waitpid(middle, NULL, 0) < 0 && errno == EINTR)
        continue;
    return 0;
}

int watcher_start(void)
{
    int job = (int)syscall(SYS_pidfd_open, getpid(), 0);
    int ends[2];

    if (job < 0)
        return -errno;
    int r = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;
    if (r == 0) {
        r = fork_detached(ends[1], job);
        close(ends[1]);
        if (r < 0)
            close(ends[0]);
        else
            r = ends[0];
    }
    close(job);
    return r;
}
