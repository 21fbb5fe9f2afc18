/* The event loop, with its clock, its timers and its watches on descriptors.
 *
 * Each callback is one event. The loop reads the clock, calls `before_event`, the callback, and `after_event`. So a
 * callback only records what happened, and the daemon acts on that in one place, afterwards. No callback may block.
 *
 * A timer or a watch is ready for use when it is zeroed, and must be stopped before it is freed. */
#pragma once

#include "common/base/error.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>
#include <stdint.h>

typedef void loop_callback(void *context);

struct loop {
    struct event_base *events;
    uint64_t now;      /* CLOCK_BOOTTIME in milliseconds, as this event began */
    uint64_t sequence; /* see loop_next_sequence */
    bool stopping;
    int exit_status;
    struct error failure; /* why it stops, unless exit_status is 0 */

    loop_callback *before_event, *after_event;
    void *context;
};

/* `loop` starts zeroed. */
int loop_open(struct loop *loop, loop_callback *before_event, loop_callback *after_event, void *context);
void loop_close(struct loop *loop);

/* The first returns once the loop is stopping, and the second after one round of events. */
void loop_run(struct loop *loop);
void loop_run_once(struct loop *loop);

/* Ends loop_run_once after the present event. */
void loop_end_round(struct loop *loop);

void loop_stop(struct loop *loop);

/* Logs the message and stops the daemon. Leases and the gate stay, and the next daemon takes them up. */
void loop_fail(struct loop *loop, int exit_status, const char *message);

/* Runs `callback` as one event, for code that uses libevent itself. With NULL only the two hooks run. */
void loop_call(struct loop *loop, loop_callback *callback, void *context);

/* Numbers requests and results in their order, so that a reply can wait for a result that is newer than its request. */
static inline uint64_t loop_next_sequence(struct loop *loop)
{
    return ++loop->sequence;
}

struct loop_source {
    struct event event;
    struct loop *loop;
    loop_callback *callback;
    void *context;
};

/* `fd` and `what` are as for libevent's event_assign. The caller then adds the event. */
void loop_source_assign(struct loop *loop, struct loop_source *source, int fd, short what, loop_callback *callback,
                        void *context);
/* Calls back once, when `fd` is readable. The descriptor stays the caller's. */
void loop_source_await(struct loop *loop, struct loop_source *source, int fd, loop_callback *callback, void *context);
void loop_source_stop(struct loop_source *source);

struct timer {
    struct loop_source source;
};

/* `deadline` is on the loop's clock, and UINT64_MAX stops the timer. libevent's own clock is coarse, so a timer can
 * fire a few milliseconds early: a callback that compares with the time must set its timer again. */
void timer_set(struct loop *loop, struct timer *timer, uint64_t deadline, loop_callback *callback, void *context);
void timer_set_in(struct loop *loop, struct timer *timer, uint64_t delay_ms, loop_callback *callback, void *context);
void timer_stop(struct timer *timer);
bool timer_is_set(const struct timer *timer);

struct fd_watch {
    struct loop_source source;
};

/* Takes the descriptor, and calls back whenever it is readable. Stopping closes it. */
void fd_watch_start(struct loop *loop, struct fd_watch *watch, int fd, loop_callback *callback, void *context);
void fd_watch_stop(struct fd_watch *watch);

/* -1 while the watch is stopped. */
int fd_watch_fd(const struct fd_watch *watch);
