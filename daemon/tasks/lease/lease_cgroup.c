#include "daemon/tasks/lease/lease_cgroup.h"

#include "common/base/scope.h"
#include "daemon/host/gate/job_marks.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/cgroup_limits.h"
#include "daemon/host/process/pidfd.h"

static int make_for_worker(const struct host *host, const struct lease_cgroup_plan *plan, struct error *error)
{
    AUTO_CLOSE int parent = cgroup_limits_copy(host->cgroup_root, host->helpers_cgroup, plan->client.pid, error);

    if (parent < 0)
        return parent;

    int cgroup = cgroup_make_job(parent, plan->lease_id);
    return cgroup < 0 ? error_set(error, cgroup, "cannot make a cgroup for the worker: %m") : cgroup;
}

static int make_for_client(const struct host *host, const struct lease_cgroup_plan *plan, struct error *error)
{
    AUTO_CLOSE int client = pidref_open(&plan->client);

    if (client < 0)
        return error_set(error, client, "the caller has gone");
    return cgroup_enter_job(host->cgroup_root, plan->client.pid, client, plan->lease_id, error);
}

static int make(const struct host *host, const struct lease_cgroup_plan *plan, uint64_t *made_id, struct error *error)
{
    bool for_worker = plan->kind == LEASE_CGROUP_WORKER;
    AUTO_CLOSE int earlier = plan->earlier_id ? cgroup_open_by_id(host->cgroup_root, plan->earlier_id) : -1;

    if (earlier >= 0 && (for_worker || cgroup_holds(host->cgroup_root, plan->earlier_id, plan->client.pid)))
        return 0;

    AUTO_CLOSE int made = for_worker ? make_for_worker(host, plan, error) : make_for_client(host, plan, error);
    if (made < 0)
        return made;
    *made_id = cgroup_id(made);
    return 0;
}

/* When the map of marks is full, which takes many users, the job still has its cgroup. */
static void mark_client(const struct host *host, const struct lease_cgroup_plan *plan, uint64_t job)
{
    AUTO_CLOSE int client = pidref_open(&plan->client);
    struct process process = {.pid = plan->client.pid};

    if (client >= 0 && process_read_stat(process.pid, &process) == 0 && !process_wait(client, 0))
        job_mark(&host->gate, job, plan->user, &process, plan->client_is_command);
}

int lease_cgroup_make(const struct host *host, const struct lease_cgroup_plan *plan, uint64_t *made_id,
                      struct error *error)
{
    int r = plan->kind == LEASE_CGROUP_NONE ? 0 : make(host, plan, made_id, error);

    if (r == 0 && plan->kind == LEASE_CGROUP_CLIENT)
        mark_client(host, plan, *made_id ? *made_id : plan->earlier_id);
    return r;
}

static int work(const struct host *host, const void *plan, void *made_id, struct error *error)
{
    return lease_cgroup_make(host, plan, made_id, error);
}

const struct task_kind lease_cgroup_task = {.what = "making the job's cgroup",
                                            .input_size = sizeof(struct lease_cgroup_plan),
                                            .result_size = sizeof(uint64_t),
                                            .work = work,
                                            .shares_helper = true};
