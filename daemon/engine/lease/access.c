/* A lease's rights at the gate. */
#include "daemon/state/lease.h"

#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <inttypes.h>
#include <string.h>
#include <sysexits.h>

enum {
    SUBJECTS_MAX = 2
};

/* A user's slice has their rootless containers, whose uids are not theirs. Root's may have anybody's. */
static size_t subjects_of(const struct tenancy *tenancy, struct gate_rule subjects[SUBJECTS_MAX])
{
    struct holder_filter filter = holder_filter_of(&tenancy->lease.request.tenant, 0);
    size_t count = 0;

    if (!lease_is_user_wide(&tenancy->lease)) {
        subjects[0] = gate_cgroup(tenancy->cgroup_id);
        return 1;
    }
    if (filter.by_uid)
        subjects[count++] = gate_user(filter.uid);
    if (!filter.by_uid || filter.uid != 0)
        subjects[count++] = gate_unit(filter.unit);
    return count;
}

int tenancy_open_gate(struct tenancy *tenancy, struct error *error)
{
    const struct server *server = tenancy->server;
    struct gate_rule subjects[SUBJECTS_MAX];
    size_t count = subjects_of(tenancy, subjects);
    int r = 0;

    tenancy->gate_open = true;
    if (!server_has_gate(server))
        return 0;
    if (!lease_is_user_wide(&tenancy->lease))
        r = gate_allow(&server->gate, subjects[0], GATE_RULE_CONFINED);
    for (size_t i = 0; i < count; i++) {
        FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
            r = r < 0 ? r : gate_allow(&server->gate, subjects[i], server->stations[slot]->render_minor);
        r = r < 0 ? r : gate_allow(&server->gate, subjects[i], GATE_RULE_KFD);
    }
    return r < 0 ? error_set(error, r, "cannot open the gate: %m") : 0;
}

static bool shares_subjects(const struct tenancy *tenancy)
{
    const struct policy_lease *other;

    TAILQ_FOREACH(other, &tenancy->server->policy.granted, link)
        if (tenancy_of(other)->gate_open && lease_is_user_wide(other) && lease_is_user_wide(&tenancy->lease) &&
            other->request.tenant.id == tenancy->lease.request.tenant.id)
            return true;
    return false;
}

/* A job's cgroup stays confined until it is removed, so that root in it does not become exempt. */
void tenancy_close_gate(struct tenancy *tenancy)
{
    struct server *server = tenancy->server;
    struct gate_rule subjects[SUBJECTS_MAX];
    size_t count = subjects_of(tenancy, subjects);
    bool was_open = tenancy->gate_open;
    int r = 0;

    tenancy->gate_open = false;
    if (!was_open || !server_has_gate(server))
        return;
    for (size_t i = 0; i < count; i++) {
        FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
            r = r < 0 ? r : gate_revoke(&server->gate, subjects[i], server->stations[slot]->render_minor);
        if (r == 0 && !shares_subjects(tenancy))
            r = gate_revoke(&server->gate, subjects[i], GATE_RULE_KFD);
    }
    if (r < 0) {
        /* No hand-over may go on past an open gate. The next daemon sets every right afresh. */
        log_message(LOG_CRIT, "cannot close the gate of lease %" PRIu64 ": %s", tenancy->lease.id, strerror(-r));
        record_tenancy(tenancy);
        server_fail(server, EX_OSERR, "stopping, so that no GPU is handed on");
    }
}
