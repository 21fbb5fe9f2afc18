/* Starts a gpuvalet-worker, for a brokered lease or for a scrub. The child drops its privileges, puts its descriptors
 * where the worker expects them, and executes the worker's program. */
#pragma once

#include "daemon/tasks/common/task.h"
#include "proto/memory_accounting.h"

enum {
    ABOVE_WORKER_FDS = MEMORY_RECORD_FD + 1,
    WORKER_SETTINGS = 8
};

struct worker_launch {
    const char *option; /* or NULL */
    char gpu_ids[GPU_MAX * PARTITION_MAX][12];
    size_t gpu_count;
    char settings[WORKER_SETTINGS][64]; /* its environment */
    uid_t uid;
    gid_t node_group; /* for nodes that keep the distribution's permissions; 0 for none */
    bool dies_with_parent;
    int cgroup;   /* or -1 */
    bool limited; /* that cgroup has a copy of a tenant's limits */

    /* A descriptor that the worker does not get is negative. The last five are from ABOVE_WORKER_FDS on. */
    int socket, report;
    int doorbell_registry, memory_record, usage_table, timeslice_commands, timeslice_reports;
};

/* The number of a lease's or a device's record gives the worker a uid of its own. */
void worker_launch_init(struct worker_launch *launch, unsigned record, const char *option);
void worker_launch_add_gpu(struct worker_launch *launch, const struct host *host, const struct partition *partition);

/* Returns the worker's pid. A failure in the child goes to `report`. */
pid_t worker_launch_start(const struct worker_launch *launch, const struct host *host);

/* Closes the caller's copies of the descriptors. */
void worker_launch_close(struct worker_launch *launch);
