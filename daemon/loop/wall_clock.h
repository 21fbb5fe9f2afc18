/* The date and time. The daemon counts on CLOCK_BOOTTIME, and converts only what people read. */
#pragma once

#include "daemon/loop/loop.h"

/* From the loop's clock to milliseconds since 1970. UINT64_MAX stays as it is. */
uint64_t wall_time(uint64_t boottime);

/* The other way. A time before the boot gives 0. */
uint64_t loop_time(uint64_t wall);

struct wall_clock_watch {
    struct fd_watch timerfd;
    loop_callback *on_jump;
    void *context;
};

/* Calls back when the date is set, and after a resume: the loop's timers stand still while the host is suspended. */
int wall_clock_watch_start(struct loop *loop, struct wall_clock_watch *watch, loop_callback *on_jump, void *context);
void wall_clock_watch_stop(struct wall_clock_watch *watch);
