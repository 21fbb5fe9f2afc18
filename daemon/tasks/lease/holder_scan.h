/* The task that finds out whether a device is free. It ends the last tenant's holders, names any others, and when there
 * are none waits for the work that was left on the kernel's rings. */
#pragma once

#include "common/base/error.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct holder_scan_input {
    struct task_device device;
    struct holder_filter filter; /* all zero when the last tenant has been seen to let go */
    uint64_t last_tenant;
    bool settles;            /* it waits a moment for what the kernel is still tearing down */
    bool only_tenant_had_it; /* since its last clean, so any other holder got it from the tenant */
    bool awaits_work;
    uint64_t grace_ms, work_timeout_ms;
};

struct holder_scan_result {
    bool searched; /* so a failure is the GPU's own */
    bool vram_kept;
    enum holders_seen seen;
    bool has_occupant; /* the holders are all one user's */
    uid_t occupant;
    struct error reason;
};

extern const struct task_kind holder_scan_task;
