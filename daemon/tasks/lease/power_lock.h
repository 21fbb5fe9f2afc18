/* The tasks of a lease's power lock. The task that takes the lock stays on as its keeper: it holds the kernel's lock,
 * outlives the daemon, and puts the level back when the tenant's process exits. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/gpu/power.h"
#include "daemon/host/process/pidref.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

#define POWER_KEEPER_NAME "gpuvalet-power"

struct power_input {
    struct pidref keeper; /* the present one, if any */
    struct pidref client;
    bool outlives_client;
    enum power_level level;
    struct power_report in_force;
    unsigned count;
    struct power_gpu {
        struct task_device device; /* the lease's first on that GPU */
        bool native;               /* the tenant has the whole GPU open, and may want the kernel's lock itself */
        bool keeps_saved_level;    /* the hand-over checks the level once more */
        bool left_alone;           /* it still has the level */
    } gpus[GPU_SLOTS];
};

/* Its result is a `struct power_report`. */
extern const struct task_kind power_lock_task;

/* After a reset or a resume: finds out whether the lock must be taken again. */
struct power_check_result {
    bool needs_lock;
    uint64_t left_alone; /* a bit for each GPU slot */
};
extern const struct task_kind power_check_task;

/* Ends the keeper and puts the levels back. It has no result. */
extern const struct task_kind power_unlock_task;

/* The same within another task. */
int power_unlock(const struct host *host, const struct power_input *input, struct error *error);

/* Ends the keepers other than `known`: those whose leases' records are lost. */
struct power_keepers {
    size_t count;
    pid_t pids[DEVICE_SLOTS];
};
void power_keepers_end_strays(const struct host *host, const struct power_keepers *known);
