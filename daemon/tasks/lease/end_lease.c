#include "daemon/tasks/lease/end_lease.h"

#include "common/base/scope.h"
#include "daemon/host/gate/job_marks.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/holders/evict.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"

#include <inttypes.h>
#include <signal.h>

enum {
    EXIT_MS = 2000
};

/* True when it has seen that no process has the job's mark any more. */
static bool end_holders(const struct host *host, const struct end_lease_input *input, int cgroup)
{
    struct holder_search searches[DEVICE_SLOTS];
    uint64_t job = input->cgroup_fate == CGROUP_TERMINATED ? input->cgroup_id : 0;
    struct eviction eviction = {host->cgroup_root, cgroup, searches, 0, input->grace_ms, &host->gate, job};

    for (unsigned i = 0; i < input->count; i++) {
        struct target target;

        if (target_open(&target, host, &input->devices[i].device, NULL) < 0)
            continue;
        target.search.filter = &input->devices[i].filter;
        searches[eviction.search_count++] = target.search;
    }
    return evict(&eviction) && job;
}

/* KFD takes a dead process's queues off the GPU from a work queue, and the next slice must not begin before. */
static int await_queues(const struct host *host, const struct end_lease_input *input, struct error *error)
{
    struct target target;

    if (target_open(&target, host, &input->sliced_device, NULL) < 0)
        return 0;

    int r = kfd_queues_await_gone(target.root, target.partition, input->worker.pid, input->queues_timeout_ms);
    if (r < 0)
        return error_set(error, r, "the queues of lease %" PRIu64 " will not leave it: %m; see `dmesg`",
                         input->lease_id);
    return 0;
}

/* A process that will not die keeps its mark, and so stays confined. Returns whether there is one. */
static bool unmark(const struct host *host, const struct end_lease_input *input)
{
    struct job_processes left = {.complete = true};

    if (input->cgroup_fate == CGROUP_DISSOLVED)
        job_unmark_all(&host->gate, input->cgroup_id);
    else
        job_list_processes(&host->gate, input->cgroup_id, &left);
    free(left.list);
    return job_may_have_processes(&left);
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct end_lease_input *input = in;
    struct end_lease_result *result = out;
    AUTO_CLOSE int cgroup = input->cgroup_id ? cgroup_open_by_id(host->cgroup_root, input->cgroup_id) : -1;
    AUTO_CLOSE int worker = pidref_open(&input->worker);

    if (worker >= 0 && process_signal(worker, SIGKILL) == 0)
        process_wait(worker, EXIT_MS);
    if (cgroup >= 0 && input->cgroup_fate == CGROUP_KILLED) {
        cgroup_signal(host->cgroup_root, cgroup, SIGKILL);
        cgroup_wait_empty(cgroup, EXIT_MS);
    }
    if (input->cgroup_id && input->cgroup_fate == CGROUP_KILLED)
        evict_marked_at_once(&host->gate, input->cgroup_id);
    if (cgroup >= 0 && input->cgroup_fate == CGROUP_DISSOLVED)
        cgroup_dissolve(host->cgroup_root, cgroup);

    result->searching = input->searches;
    bool none_marked =
        input->searches && end_holders(host, input, input->cgroup_fate == CGROUP_TERMINATED ? cgroup : -1);
    result->searching = false;
    if (cgroup >= 0)
        result->cgroup_left = cgroup_remove_job(cgroup, input->lease_id) < 0 && input->cgroup_fate != CGROUP_DISSOLVED;
    if (input->cgroup_id && !none_marked)
        result->cgroup_left |= unmark(host, input);
    for (unsigned i = 0; i < input->health_count; i++)
        memory_health_read_if_awake(host->options.root, &input->health_devices[i].gpu, &result->health[i]);

    int r = input->unlocks_power ? power_unlock(host, &input->power, error) : 0;
    return r == 0 && input->awaits_queues ? await_queues(host, input, error) : r;
}

const struct task_kind end_lease_task = {.what = "ending the lease",
                                         .input_size = sizeof(struct end_lease_input),
                                         .result_size = sizeof(struct end_lease_result),
                                         .work = work,
                                         .shares_helper = true};
