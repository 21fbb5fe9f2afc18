/* The task that stores a detached job's record. For a job that has finished it then removes the unit, and last the
 * command and environment, so that the next daemon can tell what is left to do. */
#pragma once

#include "daemon/store/job_files.h"
#include "daemon/tasks/common/task.h"

struct save_job_input {
    uint64_t id;
    bool finished, has_unit;
    bool marks_waiting, marks_started; /* for a job that has been put back in line */
    size_t size;                       /* 0 removes the record */
    uint8_t record[JOB_RECORD_MAX];
};

extern const struct task_kind save_job_task;
