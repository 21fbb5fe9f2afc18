#include "daemon/host/process/pidref.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/process.h"

#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>

enum {
    PIDFS_MAGIC_NUMBER = 0x50494446
};

static long pidfd_filesystem;

bool pidrefs_are_exact(void)
{
    return pidfd_filesystem == PIDFS_MAGIC_NUMBER;
}

/* Since Linux 6.9 a pidfd's inode number is never used again, and serves as the identity. On older kernels the
 * identity is a time at which the process lived, since any later process with its pid starts after that. Reading the
 * start time itself would wait for the process's exec lock. */
int pidref_make(pid_t pid, int pidfd, struct pidref *pidref)
{
    struct statfs filesystem;
    struct stat inode;
    struct timespec now;

    pidref->pid = pid;
    if (!pidfd_filesystem && fstatfs(pidfd, &filesystem) == 0)
        pidfd_filesystem = filesystem.f_type;
    if (pidrefs_are_exact()) {
        if (fstat(pidfd, &inode) < 0)
            return -ESRCH;
        pidref->identity = inode.st_ino;
    } else {
        uint64_t ticks_per_second = (uint64_t)sysconf(_SC_CLK_TCK);
        clock_gettime(CLOCK_BOOTTIME, &now);
        pidref->identity =
            (uint64_t)now.tv_sec * ticks_per_second + (uint64_t)now.tv_nsec * ticks_per_second / 1000000000;
    }
    return process_wait(pidfd, 0) ? -ESRCH : 0;
}

int pidref_open_quickly(const struct pidref *pidref)
{
    AUTO_CLOSE int pidfd = pidref->pid > 0 ? process_open(pidref->pid) : -ESRCH;
    struct pidref found;

    if (pidfd < 0)
        return pidfd == -EINVAL || pidfd == -ENOENT ? -ESRCH : pidfd; /* the pid is now a thread's */
    if (pidref_make(pidref->pid, pidfd, &found) < 0 || (pidrefs_are_exact() && found.identity != pidref->identity))
        return -ESRCH;
    return fd_take(&pidfd);
}

int pidref_open(const struct pidref *pidref)
{
    AUTO_CLOSE int pidfd = pidref_open_quickly(pidref);
    struct process process;

    if (pidfd >= 0 && !pidrefs_are_exact() &&
        (process_read_stat(pidref->pid, &process) < 0 || process.start_ticks > pidref->identity))
        return -ESRCH;
    return fd_take(&pidfd);
}
