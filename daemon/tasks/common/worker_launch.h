/* Starts a gpuvalet-worker, for a brokered lease or for a scrub. The child drops its privileges, puts its descriptors
 * where the worker expects them, and executes the worker's program. */
#pragma once

#include "daemon/tasks/common/task.h"
#include "proto/worker_start.h"

struct worker_launch {
    struct worker_start start;
    uid_t uid;
    gid_t node_group; /* for nodes that keep the distribution's permissions; 0 for none */
    bool dies_with_parent;
    int cgroup;   /* or -1 */
    bool limited; /* that cgroup has a copy of a tenant's limits */

    /* A descriptor that the worker does not get is negative. The last five are from WORKER_FDS_END on. */
    int socket, report;
    int doorbell_registry, memory_record, usage_table, timeslice_commands, timeslice_reports;
};

/* The number of a lease's or a device's record gives the worker a uid of its own. */
void worker_launch_init(struct worker_launch *launch, unsigned record);
void worker_launch_add_gpu(struct worker_launch *launch, const struct host *host, const struct partition *partition);

/* Sends `start` through `our_socket`, the other end of `socket`, and returns the worker's pid. A failure in the child
 * arrives on `report` as the worker's reply. */
pid_t worker_launch_start(const struct worker_launch *launch, const struct host *host, int our_socket);

/* Closes the caller's copies of the descriptors. */
void worker_launch_close(struct worker_launch *launch);
