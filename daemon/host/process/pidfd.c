#include "daemon/host/process/pidfd.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

int process_open(pid_t pid)
{
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);

    return pidfd < 0 ? -errno : pidfd;
}

int process_signal(int pidfd, int signal)
{
    return syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0) < 0 ? -errno : 0;
}

bool process_wait(int pidfd, int timeout_ms)
{
    struct pollfd exit = {.fd = pidfd, .events = POLLIN};

    return poll(&exit, 1, timeout_ms) > 0;
}
