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

static void *make(void *context)
{
    struct lease_cgroup *cgroup = context;
    const struct host *host = cgroup->host;
    const struct lease_cgroup_plan *plan = cgroup->plan;
    bool for_worker = plan->kind == LEASE_CGROUP_WORKER;
    AUTO_CLOSE int earlier = plan->earlier_id ? cgroup_open_by_id(host->cgroup_root, plan->earlier_id) : -1;

    if (earlier >= 0 && (for_worker || cgroup_holds(host->cgroup_root, plan->earlier_id, plan->client.pid)))
        return NULL;

    AUTO_CLOSE int made = (for_worker ? make_for_worker : make_for_client)(host, plan, &cgroup->error);
    if (made < 0)
        cgroup->status = made;
    else
        *cgroup->made_id = cgroup_id(made);
    return NULL;
}

/* When the map of marks is full, which takes many users, the job still has its cgroup. */
static void mark_client(const struct host *host, const struct lease_cgroup_plan *plan, uint64_t job)
{
    AUTO_CLOSE int client = pidref_open(&plan->client);
    struct process process = {.pid = plan->client.pid};

    if (client >= 0 && process_read_stat(process.pid, &process) == 0 && !process_wait(client, 0))
        job_mark(&host->gate, job, plan->user, &process, plan->client_is_command);
}

void lease_cgroup_start(struct lease_cgroup *cgroup)
{
    cgroup->started =
        cgroup->plan->kind == LEASE_CGROUP_CLIENT && pthread_create(&cgroup->thread, NULL, make, cgroup) == 0;
}

int lease_cgroup_finish(struct lease_cgroup *cgroup, struct error *error)
{
    const struct lease_cgroup_plan *plan = cgroup->plan;

    if (cgroup->started)
        pthread_join(cgroup->thread, NULL);
    else if (plan->kind != LEASE_CGROUP_NONE)
        make(cgroup);
    if (cgroup->status < 0)
        *error = cgroup->error;
    else if (plan->kind == LEASE_CGROUP_CLIENT)
        mark_client(cgroup->host, plan, *cgroup->made_id ? *cgroup->made_id : plan->earlier_id);
    return cgroup->status;
}

void lease_cgroup_abandon(struct lease_cgroup *cgroup)
{
    int root = cgroup->host->cgroup_root;

    if (cgroup->started)
        pthread_join(cgroup->thread, NULL);

    AUTO_CLOSE int made = *cgroup->made_id ? cgroup_open_by_id(root, *cgroup->made_id) : -1;
    if (made < 0)
        return;
    cgroup_dissolve(root, made);
    if (cgroup_remove_job(made, cgroup->plan->lease_id) == 0)
        *cgroup->made_id = 0;
}
