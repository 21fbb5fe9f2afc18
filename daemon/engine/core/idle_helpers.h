/* Helpers that have done one task and sleep until the next, so that a hand-over forks nothing. A helper that is stuck
 * in a driver never comes back here, and the next task gets another: a wedged GPU stalls only itself. */
#pragma once

#include "daemon/engine/core/engine.h"

/* A task's process and what the daemon has of it. */
struct helper {
    struct task_page *page;
    pid_t pid; /* 0 until it is started */
    int pidfd, socket;
    bool has_gate; /* it was forked after the daemon had opened the gate */
};

/* False if none is idle. */
bool idle_helpers_take(struct engine *engine, const struct task_kind *kind, struct helper *helper);

/* False if there are enough. Otherwise it owns the page and the descriptors. */
bool idle_helpers_keep(struct engine *engine, const struct helper *helper);

void idle_helpers_close(struct engine *engine);
