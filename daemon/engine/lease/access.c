#include "daemon/engine/lease/access.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/engine.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <inttypes.h>
#include <string.h>
#include <sysexits.h>

enum {
    TENANT_SUBJECTS_MAX = 2
};

/* A user's slice has their rootless containers, whose uids are not theirs. Root's may have anybody's. */
static size_t tenant_subjects(const struct lease *lease, struct gate_rule subjects[TENANT_SUBJECTS_MAX])
{
    struct holder_filter filter = holder_filter_of_tenant(&lease->model.request.tenant, 0);
    size_t count = 0;

    if (!lease_is_user_wide(&lease->model))
        return 0;
    if (filter.by_uid)
        subjects[count++] = gate_user(filter.uid);
    if (!filter.by_uid || filter.uid != 0)
        subjects[count++] = gate_unit(filter.unit);
    return count;
}

static int allow_subject(const struct lease *lease, struct gate_rule subject)
{
    const struct engine *engine = lease->engine;
    int r = 0;

    FOR_EACH_DEVICE(slot, &lease->model.devices)
        r = r < 0 ? r : gate_allow(&engine->host.gate, subject, engine->state->devices[slot]->render_minor);
    return r < 0 ? r : gate_allow(&engine->host.gate, subject, GATE_RULE_KFD);
}

int access_confine(const struct lease *lease)
{
    int r = 0;

    for (unsigned i = 0; r == 0 && i < lease_cgroup_count(lease); i++)
        r = gate_allow(&lease->engine->host.gate, gate_cgroup(lease_cgroup(lease, i)), GATE_RULE_CONFINED);
    return r;
}

int access_allow(struct lease *lease, struct error *error)
{
    struct gate_rule subjects[TENANT_SUBJECTS_MAX];
    size_t count = tenant_subjects(lease, subjects);

    lease->work.gate_open = true;
    if (!lease->engine->state->has_gate)
        return 0;

    int r = access_confine(lease);
    for (unsigned i = 0; r == 0 && i < lease_cgroup_count(lease); i++)
        r = allow_subject(lease, gate_cgroup(lease_cgroup(lease, i)));
    for (size_t i = 0; r == 0 && i < count; i++)
        r = allow_subject(lease, subjects[i]);
    return r < 0 ? error_set(error, r, "cannot open the gate: %m") : 0;
}

static bool tenant_has_another_lease(const struct lease *lease)
{
    const struct policy_lease *other;

    TAILQ_FOREACH(other, &lease->engine->policy->granted, link)
        if (lease_of(other)->work.gate_open && lease_is_user_wide(other) &&
            other->request.tenant.id == lease->model.request.tenant.id)
            return true;
    return false;
}

/* A pod can have several leases, and a scheduler or an engine may have started its job anew in the same cgroup. */
static bool cgroup_has_another_lease(const struct lease *lease, uint64_t id, bool ending_too)
{
    const struct policy_lease *other;

    if (lease_is_external(&lease->model))
        TAILQ_FOREACH(other, &lease->engine->policy->granted, link)
            if (other != &lease->model && lease_has_cgroup(lease_of(other), id) &&
                (lease_of(other)->work.gate_open || (ending_too && other->state == LEASE_ENDING)))
                return true;
    return false;
}

static void revoke_subject(struct lease *lease, struct gate_rule subject, bool keeps_kfd)
{
    struct engine *engine = lease->engine;
    int r = 0;

    FOR_EACH_DEVICE(slot, &lease->model.devices)
        r = r < 0 ? r : gate_revoke(&engine->host.gate, subject, engine->state->devices[slot]->render_minor);
    if (r == 0 && !keeps_kfd)
        r = gate_revoke(&engine->host.gate, subject, GATE_RULE_KFD);
    if (r < 0) {
        /* No hand-over may go on past an open gate. The next daemon sets every rule afresh. */
        log_message(LOG_CRIT, "cannot close the gate of lease %" PRIu64 ": %s", lease->model.id, strerror(-r));
        record_lease(engine->state, lease);
        loop_fail(engine->loop, EX_OSERR, "stopping, so that no GPU is handed on");
    }
}

static void revoke_cgroup(struct lease *lease, uint64_t id)
{
    revoke_subject(lease, gate_cgroup(id), cgroup_has_another_lease(lease, id, false));
}

/* A job's cgroup stays confined until it is removed, so that root in it does not become exempt. */
void access_revoke(struct lease *lease)
{
    struct gate_rule subjects[TENANT_SUBJECTS_MAX];
    size_t count = tenant_subjects(lease, subjects);
    bool was_open = lease->work.gate_open;

    lease->work.gate_open = false;
    if (!was_open || !lease->engine->state->has_gate)
        return;
    for (unsigned i = 0; i < lease_cgroup_count(lease); i++)
        revoke_cgroup(lease, lease_cgroup(lease, i));
    for (size_t i = 0; i < count; i++)
        revoke_subject(lease, subjects[i], tenant_has_another_lease(lease));
}

static void unconfine_cgroup(const struct lease *lease, uint64_t id)
{
    if (lease->engine->state->has_gate && !cgroup_has_another_lease(lease, id, true))
        gate_revoke(&lease->engine->host.gate, gate_cgroup(id), GATE_RULE_CONFINED);
}

void access_unconfine(const struct lease *lease)
{
    for (unsigned i = 0; i < lease_cgroup_count(lease); i++)
        unconfine_cgroup(lease, lease_cgroup(lease, i));
}

void access_forget_cgroup(struct lease *lease, uint64_t id)
{
    if (lease->work.gate_open && lease->engine->state->has_gate)
        revoke_cgroup(lease, id);
    unconfine_cgroup(lease, id);
}
