#include "daemon/loop/loop.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/loop/log.h"

#include <assert.h>
#include <errno.h>
#include <sys/param.h>

static const uint64_t LONGEST_DELAY_MS = UINT64_C(365) * 24 * 3600 * 1000;

int loop_open(struct loop *loop, loop_callback *before_event, loop_callback *after_event, void *context)
{
    struct event_config *settings = event_config_new();

    loop->before_event = before_event;
    loop->after_event = after_event;
    loop->context = context;
    loop->now = boottime_ms();
    if (!settings)
        return -ENOMEM;
    /* Not PRECISE_TIMER, which costs a system call at each poll. */
    event_config_set_flag(settings, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_NOLOCK);
    loop->events = event_base_new_with_config(settings);
    event_config_free(settings);
    return loop->events ? 0 : -ENOMEM;
}

void loop_close(struct loop *loop)
{
    if (loop->events)
        event_base_free(loop->events);
}

void loop_run(struct loop *loop)
{
    if (!loop->stopping)
        event_base_dispatch(loop->events);
}

void loop_run_once(struct loop *loop)
{
    event_base_loop(loop->events, EVLOOP_ONCE);
}

void loop_end_round(struct loop *loop)
{
    event_base_loopbreak(loop->events);
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
    loop_end_round(loop);
}

void loop_fail(struct loop *loop, int exit_status, const char *message)
{
    assert(exit_status != 0);
    log_message(LOG_ERR, "%s", message);
    TEXT_FORMAT(loop->failure.text, "%s", message);
    loop->exit_status = exit_status;
    loop_stop(loop);
}

void loop_call(struct loop *loop, loop_callback *callback, void *context)
{
    loop->now = boottime_ms();
    loop->before_event(loop->context);
    if (callback)
        callback(context);
    if (!loop->stopping)
        loop->after_event(loop->context);
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
    const struct loop_source *source = argument;

    (void)fd;
    (void)what;
    loop_call(source->loop, source->callback, source->context);
}

void loop_source_assign(struct loop *loop, struct loop_source *source, int fd, short what, loop_callback *callback,
                        void *context)
{
    loop_source_stop(source);
    source->loop = loop;
    source->callback = callback;
    source->context = context;
    event_assign(&source->event, loop->events, fd, what, on_event, source);
}

void loop_source_await(struct loop *loop, struct loop_source *source, int fd, loop_callback *callback, void *context)
{
    loop_source_assign(loop, source, fd, EV_READ, callback, context);
    event_add(&source->event, NULL);
}

void loop_source_stop(struct loop_source *source)
{
    if (source->loop)
        event_del(&source->event);
}

void timer_set_in(struct loop *loop, struct timer *timer, uint64_t delay_ms, loop_callback *callback, void *context)
{
    /* A millisecond late, as the clock is read in whole ones. */
    uint64_t delay = delay_ms ? MIN(delay_ms, LONGEST_DELAY_MS) + 1 : 0;

    loop_source_assign(loop, &timer->source, -1, 0, callback, context);
    if (delay_ms != UINT64_MAX)
        event_add(&timer->source.event, &(struct timeval){(time_t)(delay / 1000), (suseconds_t)(delay % 1000 * 1000)});
}

void timer_set(struct loop *loop, struct timer *timer, uint64_t deadline, loop_callback *callback, void *context)
{
    if (deadline == UINT64_MAX)
        timer_stop(timer);
    else
        timer_set_in(loop, timer, deadline > loop->now ? deadline - loop->now : 0, callback, context);
}

void timer_stop(struct timer *timer)
{
    loop_source_stop(&timer->source);
}

bool timer_is_set(const struct timer *timer)
{
    return timer->source.loop && evtimer_pending(&timer->source.event, NULL);
}

void fd_watch_start(struct loop *loop, struct fd_watch *watch, int fd, loop_callback *callback, void *context)
{
    assert(fd >= 0 && fd_watch_fd(watch) < 0);
    loop_source_assign(loop, &watch->source, fd, EV_READ | EV_PERSIST, callback, context);
    event_add(&watch->source.event, NULL);
}

void fd_watch_stop(struct fd_watch *watch)
{
    AUTO_CLOSE int fd = fd_watch_fd(watch);

    loop_source_stop(&watch->source);
    watch->source.loop = NULL;
}

int fd_watch_fd(const struct fd_watch *watch)
{
    return watch->source.loop ? event_get_fd(&watch->source.event) : -1;
}
