/* The task that asks systemd how a detached job has ended. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/tasks/common/task.h"

struct collect_job_input {
    uint64_t id;
    bool ends_it; /* if it still runs: TERM, the grace period, KILL */
    uint64_t grace_ms;
};

struct collect_job_result {
    struct pidref process; /* it still runs */
    bool exited;           /* with neither, systemd knows nothing of it */
    int exit_status, signal;
    uint64_t exited_at; /* since 1970 */
};

extern const struct task_kind collect_job_task;
