/* Makes a lease's cgroup, as a step of its admission. A job's process is moved there and marked; a worker is born there
 * later.
 *
 * A move waits for an RCU grace period, which takes 10 to 20 ms on any CPU. So it can run in a thread, beside a wipe.
 * If the daemon dies during that wipe and no admission follows, the cgroup stays, with no rights, until its parent
 * goes. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/tasks/common/task.h"

#include <pthread.h>

struct lease_cgroup_plan {
    enum {
        LEASE_CGROUP_NONE,
        LEASE_CGROUP_CLIENT,
        LEASE_CGROUP_WORKER
    } kind;
    uint64_t lease_id;
    uint64_t earlier_id; /* of a cgroup that an earlier attempt has made, or 0 */
    struct pidref client;
    uid_t user;             /* against whom the job's processes count */
    bool client_is_command; /* its exit status is the job's */
};

/* The caller sets the first three members, and zeroes the rest. */
struct lease_cgroup {
    const struct host *host;
    const struct lease_cgroup_plan *plan;
    uint64_t *made_id; /* set as soon as there is a new cgroup */

    bool started;
    pthread_t thread;
    int status;
    struct error error;
};

/* Optional. Either of the next two must follow. */
void lease_cgroup_start(struct lease_cgroup *cgroup);
int lease_cgroup_finish(struct lease_cgroup *cgroup, struct error *error);

/* Undoes lease_cgroup_start. */
void lease_cgroup_abandon(struct lease_cgroup *cgroup);
