#include "client/cli/lease/watcher.h"

#include "client/cli/lease/acquire.h"
#include "client/output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* They take the places of standard input and output, which the watcher must not keep open. */
    CHANNEL_FD = STDIN_FILENO,
    JOB_FD = STDOUT_FILENO,
    /* The signal that ends a job can overtake the news of why. A daemon that runs sends some news at once. */
    LAST_NEWS_MS = 250
};

static struct gpuvalet_lease *receive_lease(void)
{
    struct gpuvalet_lease *lease = NULL;
    struct lease_key key;
    struct frame_fds fds;
    bool more;

    if (frame_receive(CHANNEL_FD, &key, sizeof(key), &more, &fds, 0) != (ssize_t)sizeof(key))
        return NULL;
    close(CHANNEL_FD);
    if (lease_adopt(&key, fds.count > 0 ? fds.fd[0] : -1, &lease) < 0)
        say("cannot watch the lease: %s", gpuvalet_error());
    return lease;
}

static void watch(struct gpuvalet_lease *lease)
{
    struct pollfd watched[] = {{.fd = gpuvalet_lease_fd(lease), .events = POLLIN}, {.fd = JOB_FD, .events = POLLIN}};
    uint64_t deadline = DEADLINE_NEVER;

    while (gpuvalet_lease_dispatch(lease) == GPUVALET_ACTIVE) {
        say_notices(lease);
        scratch_free();
        if (deadline != DEADLINE_NEVER && (lease->link != LINK_IDLE || deadline_left(deadline) == 0))
            return;
        if (poll(watched, 2, deadline_left(deadline)) > 0 && watched[1].revents) {
            watched[1].fd = -1;
            deadline = deadline_after(LAST_NEWS_MS);
        }
    }
    say_notices(lease);

    bool job_lives = deadline == DEADLINE_NEVER && poll(&watched[1], 1, 0) == 0;
    if (lease->told_cause ? lease->told_cause != WIRE__LEASE__CAUSE__EXITED : job_lives)
        say("lease %" PRIu64 " has ended: %s", gpuvalet_lease_id(lease), gpuvalet_lease_reason(lease));
}

static _Noreturn void be_watcher(int channel, int job)
{
    if (dup2(channel, CHANNEL_FD) < 0 || dup2(job, JOB_FD) < 0 || chdir("/") < 0)
        _exit(EX_OSERR);
    closefrom(STDERR_FILENO + 1);
    (void)prctl(PR_SET_NAME, "gpuvalet-watch");

    struct gpuvalet_lease *lease = receive_lease();
    if (lease)
        watch(lease);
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

int watcher_hand_over(int channel, const struct gpuvalet_lease *lease)
{
    struct frame_fds fds = {.count = lease->link == LINK_IDLE ? 1 : 0, .fd = {lease->connection.socket}};

    return frame_send(channel, &lease->key, sizeof(lease->key), false, &fds, 0);
}
