/* Calls back, once, when a process exits. The pidref can be stored, so that the next daemon watches the same process.
 * A watch is ready for use when it is zeroed, and must be stopped before it is freed. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/host/process/process.h"
#include "daemon/loop/loop.h"

struct pid_watch {
    struct pidref pidref; /* the caller sets it before it starts the watch */
    struct fd_watch pidfd;
};

/* Does nothing without a pid. A process that has gone already counts as exiting now. */
void pid_watch_start(struct loop *loop, struct pid_watch *watch, loop_callback *on_exit, void *context);

/* The same for a caller that has the process's pidfd, which it gives up. */
void pid_watch_start_with(struct loop *loop, struct pid_watch *watch, int pidfd, loop_callback *on_exit, void *context);

/* The first keeps the pidref, and the second clears it. */
void pid_watch_pause(struct pid_watch *watch);
void pid_watch_stop(struct pid_watch *watch);

bool pid_watch_is_waiting(const struct pid_watch *watch);
bool pid_watch_has_exited(const struct pid_watch *watch);

/* For a waiting watch whose pid turns out to be a later process's. */
void pid_watch_fire(struct pid_watch *watch);
