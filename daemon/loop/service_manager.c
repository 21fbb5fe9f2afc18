#include "daemon/loop/service_manager.h"

#include "common/base/scope.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

void service_manager_notify(struct service_manager *manager, const char *assignment)
{
    if (manager->backlog.socket)
        backlog_send(&manager->backlog, assignment);
}

static void on_watchdog(void *context)
{
    struct service_manager *manager = context;
    uint64_t expiries;

    if (read(fd_watch_fd(&manager->watchdog), &expiries, sizeof(expiries)) > 0)
        service_manager_notify(manager, "WATCHDOG=1");
}

int service_manager_open(struct service_manager *manager, struct loop *loop)
{
    uint64_t microseconds;

    manager->backlog.socket = getenv("NOTIFY_SOCKET");
    backlog_start(&manager->backlog, loop->events);
    if (sd_watchdog_enabled(0, &microseconds) <= 0)
        return 0;

    /* A timerfd, as libevent's coarse clock can take two wake-ups to reach a deadline. */
    struct timespec half = {(time_t)(microseconds / 2 / 1000000), (long)(microseconds / 2 % 1000000 * 1000)};
    AUTO_CLOSE int timerfd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (timerfd < 0 || timerfd_settime(timerfd, 0, &(struct itimerspec){half, half}, NULL) < 0)
        return -errno;
    fd_watch_start(loop, &manager->watchdog, fd_take(&timerfd), on_watchdog, manager);
    return 0;
}

void service_manager_close(struct service_manager *manager)
{
    fd_watch_stop(&manager->watchdog);
    backlog_stop(&manager->backlog);
}
