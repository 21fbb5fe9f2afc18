/* GPUs that belong to a cluster, and what its scheduler is told of them. */
#include "world.h"

#include <limits.h>

enum {
    STRANGER = ANYBODY + 1
};

void add_cluster_terms(struct request *request)
{
    if (!world.has_cluster || below(2) || device_set_empty(&request->named))
        return;
    request->kind = below(4) ? LEASE_POD : LEASE_BATCH;
    request->shared = request->stoppable = false;
    request->duration = NEVER;
    request->max_devices = UINT_MAX;
    request->parent_id = 0;
    if (request->kind == LEASE_POD) {
        request->tenant = (struct tenant){.id = TENANTS + 1 + below(3), .owner = POD_OWNER};
        request->owner = TENANTS + 1 + below(2); /* its namespace */
    }
}

void check_cluster_grant(const struct policy_lease *lease, unsigned slot)
{
    enum lease_kind kind = lease->request.kind;
    bool is_clusters = world.policy.devices[slot].facts.scheduler;

    REQUIRE(!is_clusters || kind == LEASE_POD || kind == LEASE_BATCH, "the cluster's GPUs refuse other leases");
    REQUIRE(is_clusters || kind != LEASE_POD, "a pod has only the cluster's GPUs");
    world.pods += kind == LEASE_POD;
}

static void check_obstacle(unsigned slot)
{
    const struct policy_device *device = &world.policy.devices[slot];
    struct request pod = {.kind = LEASE_POD, .tenant.id = STRANGER, .allowed_gpus = UINT64_MAX};
    struct refusal why;
    bool has_obstacle = device_has_obstacle(&world.policy, slot, &why);

    REQUIRE(has_obstacle || !device->drained, "a drain takes a GPU from the scheduler at once");
    REQUIRE(has_obstacle || device->facts.mode == MODE_MANAGED, "a scheduler counts only on managed GPUs");
    if (device->lease && !device->drained && device->facts.mode == MODE_MANAGED)
        REQUIRE(!has_obstacle, "a lease is no obstacle");
    if (device_state(device) != STATE_READY)
        return;
    world.obstacles += has_obstacle;
    pod.kind = device->facts.scheduler ? LEASE_POD : LEASE_BATCH;
    if (device->facts.mode == MODE_MANAGED)
        REQUIRE(has_obstacle != request_suits(&world.policy, &pod, slot, NULL),
                "a ready GPU has an obstacle just when a new tenant would be refused");
}

void check_cluster(void)
{
    FOR_EACH_DEVICE(slot, &world.policy.listed)
        check_obstacle(slot);
    FOR_EACH_JOB(job)
        if (job->in_use && job->lease.request.kind == LEASE_POD && job->lease.state == LEASE_ACTIVE)
            REQUIRE(job->lease.expires_at == NEVER && job->lease.reclaim_at == NEVER && !job->lease.outer_id,
                    "a pod's lease neither expires nor is reclaimed");
}
