#include "daemon/engine/machine/exempt_cgroups.h"

#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

static bool set_has(const struct exempt_cgroups *set, uint64_t id)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->ids[i] == id)
            return true;
    return false;
}

static int add_if_there(const struct engine *engine, uint64_t id, struct exempt_cgroups *set, struct error *error)
{
    if (engine->state->has_gate) {
        AUTO_CLOSE int cgroup = cgroup_open_by_id(engine->host.cgroup_root, id);

        if (cgroup == -ESTALE || cgroup == -ENOTDIR)
            return 0;
        if (cgroup < 0)
            return error_set(error, cgroup, "cannot look up the cgroup %ju: %m", (uintmax_t)id);
    }
    if (!set_has(set, id))
        set->ids[set->count++] = id;
    return 0;
}

int exempt_cgroups_allow(const struct engine *engine)
{
    const struct exempt_cgroups *set = &engine->state->exempt_cgroups;
    int r = 0;

    for (size_t i = 0; r == 0 && i < set->count; i++)
        r = gate_allow(&engine->host.gate, gate_cgroup(set->ids[i]), GATE_RULE_EXEMPT_BELOW);
    return r;
}

/* The gate never has a rule that the stored set lacks. After a kill, the next daemon gives it the stored set's. */
int exempt_cgroups_replace(struct engine *engine, const uint64_t *ids, size_t count, struct error *error)
{
    struct state *state = engine->state;
    struct exempt_cgroups *set = &state->exempt_cgroups;
    struct exempt_cgroups wanted = {.record = set->record};
    int r = 0;

    assert(count <= EXEMPT_CGROUPS_MAX);
    for (size_t i = 0; i < count; i++)
        if ((r = add_if_there(engine, ids[i], &wanted, error)) < 0)
            return r;
    for (size_t i = 0; r == 0 && state->has_gate && i < set->count; i++)
        if (!set_has(&wanted, set->ids[i]))
            r = gate_revoke(&engine->host.gate, gate_cgroup(set->ids[i]), GATE_RULE_EXEMPT_BELOW);
    if (r < 0)
        return error_set(error, r, "cannot take an exemption from the gate: %m");
    if (memcmp(wanted.ids, set->ids, sizeof(set->ids)) != 0) {
        if ((r = record_exempt_cgroups(state, &wanted)) < 0)
            return error_set(error, r, "cannot store the exempt cgroups in %s: %m", state->options->state_directory);
        *set = wanted;
        log_message(LOG_NOTICE, "%zu cgroup%s now exempt at root's request; `sudo gpuvalet doctor -v` lists them",
                    set->count, set->count == 1 ? " is" : "s are");
        engine->due.rescans = true; /* a holder may be a monitor now */
    }
    r = state->has_gate ? exempt_cgroups_allow(engine) : 0;
    return r < 0 ? error_set(error, r, "cannot give the gate an exemption: %m") : 0;
}
