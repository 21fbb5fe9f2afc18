/* The task that ends a lease's processes, once its gate is closed: its worker, its cgroup, what has moved out of that,
 * and whatever else of the tenant's holds its devices. Then it reads the GPUs' memory counts, and puts the power level
 * back. What will not die is left for the holder scan. */
#pragma once

#include "common/probe/memory_health.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/pidref.h"
#include "daemon/tasks/lease/power_lock.h"

enum cgroup_fate {
    CGROUP_TERMINATED, /* TERM, the grace period, KILL */
    CGROUP_KILLED,     /* at once */
    CGROUP_DISSOLVED,  /* its processes go back to the parent cgroup, and live on */
};

struct end_lease_input {
    uint64_t lease_id;
    struct pidref worker;
    uint64_t cgroup_id; /* 0 unless the daemon made the cgroup */
    enum cgroup_fate cgroup_fate;
    uint64_t grace_ms;

    bool searches; /* for holders outside the cgroup, on these devices */
    unsigned count;
    struct filtered_device devices[DEVICE_SLOTS];

    unsigned health_count;
    struct task_device health_devices[GPU_MAX]; /* one for each GPU that has counts */

    bool unlocks_power;
    struct power_input power;

    /* Other leases go on with time slices on this device, and the worker's queues may still be on it. */
    bool awaits_queues;
    struct task_device sliced_device;
    uint64_t queues_timeout_ms;
};

struct end_lease_result {
    bool searching;   /* a failure or a timeout came during the search */
    bool cgroup_left; /* or a process with its mark */
    struct memory_health health[GPU_MAX];
};

extern const struct task_kind end_lease_task;
