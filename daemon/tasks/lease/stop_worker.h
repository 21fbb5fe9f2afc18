/* The task that ends a lease's worker so that another can take its place. It succeeds only once the worker's queues
 * have left every device. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct stop_worker_input {
    uint64_t lease_id;
    struct pidref worker;
    uint64_t queues_timeout_ms;
    unsigned count;
    struct task_device devices[DEVICE_SLOTS];
};

struct stop_worker_result {
    bool doorbells_kept; /* some process may still have a direct doorbell of the lease's earlier workers */
};

extern const struct task_kind stop_worker_task;
