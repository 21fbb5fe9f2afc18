/* The task that finds out which stored processes have exited. Before Linux 6.9 only /proc tells a process from a later
 * one with its pid, and the process can stall that read. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/tasks/common/task.h"

enum {
    PID_CHECK_MAX = 1 << 20,
    PID_CHECK_GONE_MAX = 4096
};

struct pid_check_input {
    size_t count;
    struct pidref processes[PID_CHECK_MAX];
};

struct pid_check_result {
    size_t count;
    struct pidref gone[PID_CHECK_GONE_MAX];
};

extern const struct task_kind pid_check_task;
