#include "daemon/host/process/spawn.h"

#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Being born in a cgroup is free, and moving there takes some 20 ms. A seccomp filter may hide clone3. */
static pid_t fork_into(int cgroup)
{
    struct clone_args arguments = {.flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (__u64)cgroup};

    if (cgroup < 0)
        return fork();
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (pid >= 0 || errno != ENOSYS)
        return pid;
    pid = fork();
    if (pid == 0 && cgroup_move(cgroup, 0) < 0)
        _exit(1);
    return pid;
}

void close_all_but(const int *keep, size_t keep_count)
{
    for (unsigned from = STDERR_FILENO + 1;;) {
        unsigned next_kept = ~0U;
        for (size_t i = 0; i < keep_count; i++)
            if (keep[i] >= 0 && (unsigned)keep[i] >= from && (unsigned)keep[i] < next_kept)
                next_kept = (unsigned)keep[i];
        if (next_kept > from && close_range(from, next_kept - 1, 0) < 0)
            _exit(1);
        if (next_kept == ~0U)
            return;
        from = next_kept + 1;
    }
}

pid_t spawn(int cgroup, const int *keep, size_t keep_count)
{
    sigset_t signals;
    sigset_t before;

    /* Until the child has reset them, its handlers would wake the daemon. */
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, &before);
    pid_t pid = fork_into(cgroup);
    int error = errno;
    if (pid == 0) {
        for (int number = 1; number < NSIG; number++)
            (void)signal(number, SIG_DFL);
        close_all_but(keep, keep_count);
        setsid();
        sigemptyset(&before);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid < 0 ? -error : pid;
}

pid_t spawn_self(int cgroup, const char *const *arguments, const int *fds, size_t fd_count)
{
    int copies[4];
    int above = SPAWN_FIRST_FD + (int)fd_count;

    assert(fd_count <= COUNT_OF(copies));
    pid_t pid = spawn(cgroup, fds, fd_count);
    if (pid != 0)
        return pid;
    for (size_t i = 0; i < fd_count; i++)
        copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, above);
    for (size_t i = 0; i < fd_count; i++)
        if (dup2(copies[i], SPAWN_FIRST_FD + (int)i) < 0)
            _exit(1);
    /* The link still leads to this very build after an upgrade has replaced the file. */
    execv("/proc/self/exe", (char *const *)arguments);
    _exit(1);
}

void close_in_child(int cgroup, int *fds, size_t count)
{
    enum {
        SIBLINGS_START_MS = 200
    };
    int ends[2] = {-1, -1};

    if (pipe2(ends, O_CLOEXEC) == 0) {
        fds[count++] = ends[0];
        /* The child waits for the parent's copies to go, and for those of other children that were just forked. */
        if (spawn(cgroup, fds, count) == 0) {
            poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, -1);
            poll(NULL, 0, SIBLINGS_START_MS);
            _exit(0);
        }
    }
    while (count)
        close(fds[--count]);
    scope_close(&ends[1]);
}
