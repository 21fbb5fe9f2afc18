#include "daemon/engine/lease/access.h"

#include "daemon/engine/core/devices.h"
#include "daemon/engine/core/engine.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <inttypes.h>
#include <string.h>
#include <sysexits.h>

enum {
    SUBJECTS_MAX = 2
};

/* A user's slice has their rootless containers, whose uids are not theirs. Root's may have anybody's. */
static size_t subjects_of(const struct lease *lease, struct gate_rule subjects[SUBJECTS_MAX])
{
    struct holder_filter filter = holder_filter_of_tenant(&lease->model.request.tenant, 0);
    size_t count = 0;

    if (!lease_is_user_wide(&lease->model)) {
        subjects[0] = gate_cgroup(lease->cgroup_id);
        return 1;
    }
    if (filter.by_uid)
        subjects[count++] = gate_user(filter.uid);
    if (!filter.by_uid || filter.uid != 0)
        subjects[count++] = gate_unit(filter.unit);
    return count;
}

int access_allow(struct lease *lease, struct error *error)
{
    const struct engine *engine = lease->engine;
    struct gate_rule subjects[SUBJECTS_MAX];
    size_t count = subjects_of(lease, subjects);
    int r = 0;

    lease->work.gate_open = true;
    if (!engine->state->has_gate)
        return 0;
    if (!lease_is_user_wide(&lease->model))
        r = gate_allow(&engine->host.gate, subjects[0], GATE_RULE_CONFINED);
    for (size_t i = 0; i < count; i++) {
        FOR_EACH_DEVICE(slot, &lease->model.devices)
            r = r < 0 ? r : gate_allow(&engine->host.gate, subjects[i], engine->state->devices[slot]->render_minor);
        r = r < 0 ? r : gate_allow(&engine->host.gate, subjects[i], GATE_RULE_KFD);
    }
    return r < 0 ? error_set(error, r, "cannot open the gate: %m") : 0;
}

static bool shares_subjects(const struct lease *lease)
{
    const struct policy_lease *other;

    TAILQ_FOREACH(other, &lease->engine->policy->granted, link)
        if (lease_of(other)->work.gate_open && lease_is_user_wide(other) && lease_is_user_wide(&lease->model) &&
            other->request.tenant.id == lease->model.request.tenant.id)
            return true;
    return false;
}

/* A job's cgroup stays confined until it is removed, so that root in it does not become exempt. */
void access_revoke(struct lease *lease)
{
    struct engine *engine = lease->engine;
    struct gate_rule subjects[SUBJECTS_MAX];
    size_t count = subjects_of(lease, subjects);
    bool was_open = lease->work.gate_open;
    int r = 0;

    lease->work.gate_open = false;
    if (!was_open || !engine->state->has_gate)
        return;
    for (size_t i = 0; i < count; i++) {
        FOR_EACH_DEVICE(slot, &lease->model.devices)
            r = r < 0 ? r : gate_revoke(&engine->host.gate, subjects[i], engine->state->devices[slot]->render_minor);
        if (r == 0 && !shares_subjects(lease))
            r = gate_revoke(&engine->host.gate, subjects[i], GATE_RULE_KFD);
    }
    if (r < 0) {
        /* No hand-over may go on past an open gate. The next daemon sets every rule afresh. */
        log_message(LOG_CRIT, "cannot close the gate of lease %" PRIu64 ": %s", lease->model.id, strerror(-r));
        record_lease(engine->state, lease);
        loop_fail(engine->loop, EX_OSERR, "stopping, so that no GPU is handed on");
    }
}
