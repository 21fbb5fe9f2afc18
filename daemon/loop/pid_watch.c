#include "daemon/loop/pid_watch.h"

#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"

#include <assert.h>

void pid_watch_start_with(struct loop *loop, struct pid_watch *watch, int pidfd, loop_callback *on_exit, void *context)
{
    struct loop_source *source = &watch->pidfd.source;

    fd_watch_stop(&watch->pidfd);
    loop_source_assign(loop, source, pidfd < 0 ? -1 : pidfd, EV_READ, on_exit, context);
    if (pidfd < 0)
        event_active(&source->event, EV_READ, 0);
    else
        event_add(&source->event, NULL);
}

void pid_watch_start(struct loop *loop, struct pid_watch *watch, loop_callback *on_exit, void *context)
{
    if (watch->pidref.pid)
        pid_watch_start_with(loop, watch, pidref_open_quickly(&watch->pidref), on_exit, context);
}

void pid_watch_pause(struct pid_watch *watch)
{
    loop_source_stop(&watch->pidfd.source);
}

void pid_watch_stop(struct pid_watch *watch)
{
    fd_watch_stop(&watch->pidfd);
    watch->pidref = (struct pidref){0};
}

bool pid_watch_is_waiting(const struct pid_watch *watch)
{
    return fd_watch_fd(&watch->pidfd) >= 0 && event_pending(&watch->pidfd.source.event, EV_READ, NULL);
}

bool pid_watch_has_exited(const struct pid_watch *watch)
{
    int pidfd = fd_watch_fd(&watch->pidfd);

    return watch->pidref.pid && (pidfd < 0 || process_wait(pidfd, 0));
}

void pid_watch_fire(struct pid_watch *watch)
{
    const struct loop_source *source = &watch->pidfd.source;

    assert(pid_watch_is_waiting(watch));
    pid_watch_start_with(source->loop, watch, -1, source->callback, source->context);
}
