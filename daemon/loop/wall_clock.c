#include "daemon/loop/wall_clock.h"

#include "common/base/clock.h"
#include "common/base/scope.h"

#include <errno.h>
#include <sys/timerfd.h>

enum {
    JUMP_MS = 500
};

uint64_t wall_time(uint64_t boottime)
{
    static uint64_t offset;
    uint64_t measured = realtime_ms() - boottime_ms();

    /* Kept while the clock has not been set, so that one moment is always reported alike. */
    if (measured > offset + JUMP_MS || measured + JUMP_MS < offset)
        offset = measured;
    return boottime > UINT64_MAX - offset ? UINT64_MAX : boottime + offset;
}

uint64_t loop_time(uint64_t wall)
{
    uint64_t boot = wall_time(0);

    return wall > boot ? wall - boot : 0;
}

/* The timer never expires. The kernel cancels it at a resume, as when the date is set. */
static int arm(int timerfd)
{
    const struct itimerspec never = {.it_value.tv_sec = INT64_MAX};

    return timerfd_settime(timerfd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0 ? -errno : 0;
}

static void on_cancelled(void *context)
{
    const struct wall_clock_watch *watch = context;

    arm(fd_watch_fd(&watch->timerfd));
    watch->on_jump(watch->context);
}

int wall_clock_watch_start(struct loop *loop, struct wall_clock_watch *watch, loop_callback *on_jump, void *context)
{
    AUTO_CLOSE int timerfd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

    if (timerfd < 0 || arm(timerfd) < 0)
        return -errno;
    watch->on_jump = on_jump;
    watch->context = context;
    fd_watch_start(loop, &watch->timerfd, fd_take(&timerfd), on_cancelled, watch);
    return 0;
}

void wall_clock_watch_stop(struct wall_clock_watch *watch)
{
    fd_watch_stop(&watch->timerfd);
}
