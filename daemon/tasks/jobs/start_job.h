/* The task that has systemd run a detached job's launcher, and finds its process. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/tasks/common/task.h"

struct start_job_input {
    uint64_t id;
    uint64_t grace_ms;
};

struct start_job_result {
    bool hopeless;         /* the failure would come again */
    struct pidref process; /* none if it has exited already */
};

extern const struct task_kind start_job_task;
