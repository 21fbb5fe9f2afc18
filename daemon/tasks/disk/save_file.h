/* The task that replaces a small file beside the history, and syncs it. It has no result. */
#pragma once

#include "daemon/tasks/common/task.h"

enum {
    SAVED_FILE_MAX = 1 << 20
};

struct save_file_input {
    char name[16];
    size_t size; /* 0 if the contents did not fit */
    uint8_t bytes[SAVED_FILE_MAX];
};

extern const struct task_kind save_file_task;
