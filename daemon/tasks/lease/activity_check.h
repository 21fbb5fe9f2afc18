/* The task that reads the activity of the leased devices, all from one scan of /proc. Any process can stall it, so each
 * part of the result says whether it was read. */
#pragma once

#include "daemon/host/gpu/activity.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct activity_check_input {
    unsigned count;
    struct activity_device {
        struct filtered_device target;
        struct activity_scope scope;
        uint64_t generation; /* for the daemon, which drops what has been overtaken meanwhile */
    } devices[DEVICE_SLOTS];
};

struct activity_check_result {
    struct activity_device_result {
        bool read;
        bool open; /* as the usage check would say */
        struct activity activity;
    } devices[DEVICE_SLOTS]; /* by slot */
};

extern const struct task_kind activity_check_task;
