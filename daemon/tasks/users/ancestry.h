/* The task that finds a process's ancestors and the cgroups around it, so that the daemon can tell which lease the
 * process runs under. Its input is the pid. Both lists go from the innermost outwards, and end with 0 unless full. */
#pragma once

#include "daemon/tasks/common/task.h"

enum {
    ANCESTRY_DEPTH = 64
};

struct ancestry {
    pid_t pids[ANCESTRY_DEPTH]; /* from the process itself */
    uint64_t cgroups[ANCESTRY_DEPTH];
    struct process process; /* only the fields that come from its cgroup */
};

extern const struct task_kind ancestry_task;
