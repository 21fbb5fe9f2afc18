/* The tasks for buffers that have outlived their brokered lease. A buffer is overdue when it is VRAM of a fenced device
 * on which its tenant has no lease any more. */
#pragma once

#include "daemon/policy/policy.h"
#include "daemon/tasks/common/task.h"

enum {
    KEPT_LEASES_MAX = 1 << 16
};

struct kept_input {
    uint64_t next_lease_id; /* the task knows nothing of this lease and later ones */
    unsigned fenced_count;
    uint32_t fenced[DEVICE_SLOTS]; /* KFD's gpu_ids */
    size_t lease_count;
    struct kept_lease {
        uint64_t tenant;
        uint32_t gpu_id;
    } leases[KEPT_LEASES_MAX];

    /* For kept_signal_task. Signal 0 only looks, and waits for the buffers to be freed. */
    int signal;
    uint64_t grace_ms;
};

/* Takes the buffers that have gone off their users' accounts. */
struct kept_count_result {
    bool any, overdue;
};
extern const struct task_kind kept_count_task;

/* Signals the tenants' processes that keep overdue buffers, and waits for the buffers to go. */
struct kept_signal_result {
    bool found;
    uint64_t lease; /* of the first process that was signalled, or 0 */
    struct process process;
};
extern const struct task_kind kept_signal_task;
