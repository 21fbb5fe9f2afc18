/* The task that sets a device's enforce_isolation, under which the firmware cleans between processes. */
#pragma once

#include "common/base/error.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct isolate_input {
    struct task_device device;
    enum isolation_target wish;
};

struct isolate_result {
    bool changed;
};

extern const struct task_kind isolate_task;

/* The same within another task. Returns 1 when it changed the value. */
int isolate(const struct target *target, enum isolation_target wish, struct error *error);
