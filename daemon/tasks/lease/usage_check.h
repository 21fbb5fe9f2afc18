/* The task that finds out whether a user-wide lease is in use: whether some process has one of its devices open. A
 * device that cannot be searched counts as in use. */
#pragma once

#include "common/base/error.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct usage_check_input {
    bool names_users; /* which asks the directory service */
    unsigned count;
    struct filtered_device devices[DEVICE_SLOTS];
};

struct usage_check_result {
    bool in_use;
    struct error users;
};

extern const struct task_kind usage_check_task;

/* The same, from holders that were found with the tenant's filter. */
bool usage_is_open(const struct task_device *device, const struct holders *holders);
