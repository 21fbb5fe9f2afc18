/* The task that replaces the file of drained devices, and syncs it. It has no result. */
#pragma once

#include "daemon/policy/policy.h"
#include "daemon/tasks/common/task.h"

#define DRAINS_FILE "drains"

enum {
    DRAINS_MAX = 2 * DEVICE_SLOTS, /* with room for those of GPUs that have gone */
    DRAINS_FILE_MAX = DRAINS_MAX * 2 * REASON_SIZE
};

struct save_drains_input {
    size_t size;
    uint8_t bytes[DRAINS_FILE_MAX];
};

extern const struct task_kind save_drains_task;
