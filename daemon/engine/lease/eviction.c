/* Step 2 of the hand-over: ending a lease's processes, and its power lock with them. */
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/kept_memory.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/holders/evict.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/state/device.h"

#include <inttypes.h>
#include <signal.h>

enum {
    WORKER_EXIT_MS = 2000,
    SLACK_MS = 10000
};

struct evicting {
    struct tenancy *tenancy;
    bool searches, searching; /* it is to look for holders outside the cgroup; it is doing so */
    bool cgroup_left;
};

/* Inside a reservation or beside a shared lease the tenant may still have the GPU, and an unfenced one is anybody's. */
static const struct holder_filter *holder_filter_on(const struct tenancy *tenancy, const struct policy_device *device,
                                                    const struct holder_filter *tenant,
                                                    const struct holder_filter *cgroup_alone)
{
    if (!device->awaiting_release || !device->facts.usable || !device_is_fenced(&tenancy->server->policy, device))
        return NULL;
    if (!tenancy->lease.outer_id && !device->lease && !device->tenants_mixed)
        return tenant;
    return cgroup_alone->cgroup_id ? cgroup_alone : NULL;
}

static void end_processes(const struct tenancy *tenancy, int cgroup)
{
    const struct server *server = tenancy->server;
    struct holder_filter tenant = holder_filter_of(&tenancy->lease.request.tenant, 0);
    struct holder_filter cgroup_alone = {0};
    struct holder_search searches[DEVICE_SLOTS];
    struct eviction eviction = {server->cgroup_root, cgroup, searches, 0, server->config.kill_grace_ms};

    if (lease_is_external(&tenancy->lease)) {
        tenant.cgroup_root = cgroup_alone.cgroup_root = server->cgroup_root;
        tenant.cgroup_id = cgroup_alone.cgroup_id = tenancy->cgroup_id;
    }
    FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
        const struct holder_filter *filter =
            holder_filter_on(tenancy, &server->policy.devices[slot], &tenant, &cgroup_alone);
        if (filter && station_locate(server, slot, &searches[eviction.search_count]))
            searches[eviction.search_count++].filter = filter;
    }
    evict(&eviction);
}

/* KFD takes a dead process's queues off the GPU from a work queue, and the next slice must not begin before. */
static int await_paced_worker(const struct tenancy *tenancy, struct error *error)
{
    const struct server *server = tenancy->server;
    unsigned slot = device_set_next(&tenancy->lease.devices, 0);
    struct holder_search search;

    if (!server->policy.devices[slot].lease || !station_locate(server, slot, &search))
        return 0;
    int r = kfd_queues_await_gone(search.root, search.partition, tenancy->worker.pidref.pid,
                                  server->config.clean_timeout_ms);
    return r < 0 ? error_set(error, r, "the queues of lease %" PRIu64 " will not leave it: %m; see `dmesg`",
                             tenancy->lease.id)
                 : 0;
}

static int evicting_work(const struct server *server, void *data, struct error *error)
{
    struct evicting *evicting = data;
    const struct tenancy *tenancy = evicting->tenancy;
    const struct policy_lease *lease = &tenancy->lease;
    bool cgroup_is_ours = tenancy->cgroup_id && !lease_is_external(lease);
    AUTO_CLOSE int cgroup = cgroup_is_ours ? cgroup_open_by_id(server->cgroup_root, tenancy->cgroup_id) : -1;
    AUTO_CLOSE int worker = pidref_open(&tenancy->worker.pidref);
    /* A caller whose request failed at the last step is still waiting for the answer. */
    bool spared = lease->request.kind == LEASE_PROCESS || (lease->request.kind == LEASE_JOB && !lease->was_active);

    if (worker >= 0 && process_signal(worker, SIGKILL) == 0)
        process_wait(worker, WORKER_EXIT_MS);
    /* No TERM first: a dead worker's cgroup holds only its child, which may be stuck, and a job whose first search for
     * holders timed out has had its grace. */
    if (cgroup >= 0 && !spared && (lease->request.kind == LEASE_BROKERED || !evicting->searches)) {
        cgroup_signal(server->cgroup_root, cgroup, SIGKILL);
        cgroup_wait_empty(cgroup, WORKER_EXIT_MS);
    }
    if (cgroup >= 0 && spared)
        cgroup_dissolve(server->cgroup_root, cgroup);
    evicting->searching = evicting->searches;
    if (evicting->searches)
        end_processes(tenancy, spared || lease->request.kind == LEASE_BROKERED ? -1 : cgroup);
    evicting->searching = false;
    if (cgroup >= 0)
        evicting->cgroup_left = cgroup_remove_job(cgroup, lease->id) < 0 && !spared;
    int r = lease->power_level ? tenancy_undo_power(tenancy, error) : 0;
    return r == 0 && lease->timeslice.may_be_running ? await_paced_worker(tenancy, error) : r;
}

static void start(struct tenancy *tenancy, bool searches);

static void evicting_done(struct server *server, void *data, const char *failure)
{
    const struct evicting *evicting = data;
    struct tenancy *tenancy = evicting->tenancy;

    if (task_was_interrupted(server, failure)) {
        start(tenancy, evicting->searches);
        return;
    }
    /* Any process can stall a search of /proc. The next step searches too, and for as long as it takes. */
    if (failure && evicting->searching) {
        start(tenancy, false);
        return;
    }
    if (tenancy->cgroup_id && server_has_gate(server) && !failure && !evicting->cgroup_left &&
        !cgroup_has_other_tenancy(tenancy))
        gate_revoke(&server->gate, gate_cgroup(tenancy->cgroup_id), GATE_RULE_CONFINED);
    if (tenancy->lease.request.kind == LEASE_BROKERED)
        kept_memory_review(server);
    policy_evicted(&server->policy, &tenancy->lease, failure);
}

static void start(struct tenancy *tenancy, bool searches)
{
    static const struct task_kind kind = {"ending the lease", sizeof(struct evicting), evicting_work, evicting_done,
                                          NULL};
    struct server *server = tenancy->server;
    struct evicting evicting = {.tenancy = tenancy, .searches = searches};

    if (server_has_gate(server) || tenancy->worker.pidref.pid || tenancy->lease.power_level)
        task_start(server, &kind, &evicting, sizeof(evicting),
                   time_after(time_after(server->config.kill_grace_ms, server->config.clean_timeout_ms), SLACK_MS));
    else
        evicting_done(server, &evicting, NULL);
}

void tenancy_evict(struct tenancy *tenancy)
{
    start(tenancy, true);
}
