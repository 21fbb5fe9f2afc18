/* Makes a lease's cgroup. A job's process is moved there and marked; a worker is born there later. This is the last
 * step of an admission, or a task of its own beside that. */
#pragma once

#include "daemon/host/process/pidref.h"
#include "daemon/tasks/common/task.h"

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

/* `made_id` is set as soon as there is a new cgroup. */
int lease_cgroup_make(const struct host *host, const struct lease_cgroup_plan *plan, uint64_t *made_id,
                      struct error *error);

/* Its input is the plan, and its result is `made_id`. */
extern const struct task_kind lease_cgroup_task;
