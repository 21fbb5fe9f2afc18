#include "daemon/loop/wall_clock.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/state/lease.h"

#include <sys/timerfd.h>

/* It never expires. The kernel cancels it at a resume, as when the date is set. */
static int arm(int timer)
{
    const struct itimerspec never = {.it_value.tv_sec = INT64_MAX};

    return timerfd_settime(timer, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0 ? -errno : 0;
}

static void on_jump(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    struct tenancy *tenancy;

    (void)what;
    arm(fd);
    server_wake(server);
    if (!server->policy.running)
        return;
    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        timer_set(server, &tenancy->timer, lease_deadline(&server->policy, &tenancy->lease));
        tenancy_changed(tenancy);
    }
    status_changed(server);
    server_settle(server);
}

int clock_watch_open(struct server *server)
{
    AUTO_CLOSE int timer = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

    if (timer < 0 || arm(timer) < 0)
        return -errno;
    event_assign(&server->clock_jump, server->events, fd_take(&timer), EV_READ | EV_PERSIST, on_jump, server);
    return event_add(&server->clock_jump, NULL) < 0 ? -ENOMEM : 0;
}

void clock_watch_close(struct server *server)
{
    event_del(&server->clock_jump);
    close(event_get_fd(&server->clock_jump));
}
