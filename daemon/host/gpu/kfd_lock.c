#include "daemon/host/gpu/kfd_lock.h"

#include "common/base/backoff.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/host/process/child.h"
#include "daemon/host/process/pidfd.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

enum {
    SLACK_MS = 3000, /* a wedged GPU can hold up both the open and the release */
    RELEASE_PAUSE_MS = 4
};

/* EINVAL from kfd_create_process, and in Linux 6.1 EAGAIN from kfd_open. */
static bool means_locked(int error)
{
    return error == EINVAL || error == EAGAIN;
}

static _Noreturn void open_and_exit(const char *root, uint64_t patience_ms)
{
    struct backoff backoff = backoff_start(patience_ms, RESET_PAUSE_MS);
    int fd;

    close_range(STDERR_FILENO + 1, ~0U, 0);
    while (means_locked(-(fd = file_open(O_RDWR, "%s/dev/kfd", root))) && backoff_wait(&backoff))
        continue;
    _exit(fd < 0 ? -fd : 0);
}

/* Until KFD lets go, from a work queue, the context looks like a holder of every GPU. */
static void await_release(const char *root, pid_t pid)
{
    struct backoff backoff = backoff_start(SLACK_MS, RELEASE_PAUSE_MS);

    while (path_exists("%s/sys/class/kfd/kfd/proc/%d", root, pid) && backoff_wait(&backoff))
        continue;
}

/* The open is in a child, because the context lasts until its process exits. The context is bound to no GPU, so it
 * wakes none. */
int kfd_is_locked(const char *root, uint64_t patience_ms)
{
    int status;

    if (!path_exists("%s/dev/kfd", root))
        return -ENOENT;
    pid_t pid = process_fork_mortal();
    if (pid == 0)
        open_and_exit(root, patience_ms);
    AUTO_CLOSE int child = process_open(pid);
    if (child < 0)
        return child;
    if (!process_wait(child, (int)patience_ms + SLACK_MS)) {
        process_signal(child, SIGKILL);
        return -ETIMEDOUT;
    }
    if (waitpid(pid, &status, 0) < 0 || !WIFEXITED(status))
        return -ECHILD;
    await_release(root, pid);
    return means_locked(WEXITSTATUS(status)) ? 1 : -WEXITSTATUS(status);
}
