/* The task that takes in a detached job. It reads the submitter's limits from the kernel, refuses one that the job
 * could not be made like, and stores the job's two files. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/store/job_files.h"
#include "daemon/tasks/common/task.h"
#include "proto/frame.h"

#include <limits.h>

enum {
    JOB_GROUPS_MAX = 2048
};

struct submit_job_input {
    uint64_t id;
    struct pidref submitter;
    uid_t uid;
    size_t group_count;
    gid_t groups[JOB_GROUPS_MAX]; /* the primary one first */
    char log[PATH_MAX];
    size_t record_size, command_size;
    uint8_t record[JOB_RECORD_MAX];
    uint8_t command[WIRE_JOB_COMMAND_MAX];
};

struct submit_job_result {
    bool denied;
};

extern const struct task_kind submit_job_task;
