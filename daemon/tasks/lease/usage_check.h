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

/* The same for one device, within another task. It appends to `users` unless that is NULL. */
bool usage_check_device(const struct host *host, const struct filtered_device *device, struct proc_scan *scan,
                        struct error *users);
