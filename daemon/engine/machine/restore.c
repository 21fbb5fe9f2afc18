#include "daemon/engine/machine/restore.h"

#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/lease/grant.h"
#include "daemon/engine/lease/power.h"
#include "daemon/engine/lease/timeslice.h"
#include "daemon/engine/machine/exempt_cgroups.h"

#include <errno.h>
#include <stdlib.h>

static int by_restore_order(const void *a, const void *b)
{
    uint64_t first = lease_restore_order(&(*(struct lease *const *)a)->model);
    uint64_t second = lease_restore_order(&(*(struct lease *const *)b)->model);

    return (first > second) - (first < second);
}

static void restore_power(struct lease *lease)
{
    struct policy *policy = lease->engine->policy;
    struct refusal refusal;

    if (!lease->power.level[0]) /* the lock was being taken or dropped */
        policy_set_power(policy, &lease->model, 0, &refusal);
    else if (lease->model.power_lapsed)
        policy_power_lapsed(policy, &lease->model);
    else
        power_watch_keeper(lease);
}

static int restore_lease(struct lease *lease, struct error *error)
{
    struct engine *engine = lease->engine;
    struct policy_lease *model = &lease->model;
    bool has_gate = engine->state->has_gate;

    lease_set_limits(engine->state, lease);
    model->request.stoppable = lease_is_stoppable(lease);
    if (!policy_restore_lease(engine->policy, model))
        return error_set(error, -ENOMEM, "out of memory while taking up the stored leases");
    lease_watch_client(lease);
    if (model->state != LEASE_ACTIVE) {
        bool is_confined =
            has_gate && model->state != LEASE_WAITING && (model->was_active || !lease_is_external(model));

        return is_confined ? access_confine(lease) : 0;
    }

    /* A job that began without the gate has no cgroup for the gate to let in. */
    bool has_subject =
        lease_is_user_wide(model) || lease->pods || lease->cgroup_id || lease_kind_of(lease)->passthrough;
    lease_watch_worker(lease);
    grant_announce_pods(lease);
    if (model->timeslice.sliced)
        timeslice_resume(lease);
    if (!has_subject && has_gate)
        lease_notify(
            lease,
            "this lease began with Enforce=no, so it keeps the GPU where that is open and can open it nowhere else");
    if (model->power_level)
        restore_power(lease);
    return has_subject ? access_allow(lease, error) : 0;
}

int restore_leases(struct engine *engine, struct error *error)
{
    struct state *state = engine->state;
    AUTO_FREE struct lease **ordered = (struct lease **)calloc(state->lease_count + 1, sizeof(void *));
    struct lease *lease;
    size_t count = 0;
    int r = 0;

    error_set(error, -ENOMEM, "cannot take up the stored leases");
    if (!ordered)
        return -ENOMEM;
    TAILQ_FOREACH(lease, &state->leases, link) {
        lease->engine = engine;
        ordered[count++] = lease;
    }
    qsort((void *)ordered, count, sizeof(void *), by_restore_order);
    for (size_t i = 0; r == 0 && i < count; i++)
        r = restore_lease(ordered[i], error);
    if (r == 0 && state->has_gate && (r = exempt_cgroups_allow(engine)) < 0)
        error_set(error, r, "cannot give the gate the exempt cgroups: %m");
    if (r == 0 && state->has_gate && (r = gate_end_update(&engine->host.gate, false)) < 0)
        error_set(error, r, "cannot remove stale rights from the gate: %m");
    return r;
}
