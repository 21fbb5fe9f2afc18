/* From a lease's being given its units to its tenant's being let in. */
#include "daemon/server/tenancy.h"

#include "common/base/scope.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/cgroup_limits.h"
#include "daemon/server/admission_wipe.h"
#include "daemon/server/canary.h"
#include "daemon/server/refresh.h"
#include "daemon/server/station.h"
#include "daemon/server/task.h"

#include <string.h>

enum {
    SETTLE_MS = 2000,
    SLACK_MS = 10000
};

struct admission {
    struct tenancy *tenancy;
    bool machine_changed;
    unsigned slot; /* being worked on, or UNIT_SLOTS */
    bool occupied;
    bool cleaning; /* the work stopped in a clean */
    uint64_t cgroup_id;
    struct lease_wipes wipes;
    struct admitted_unit {
        struct clean_result clean;
        uint64_t newest_client;
        enum isolation_wish isolation;
        bool isolation_changed;
        bool opened_by_exempt;
        struct finding switch_finding;
    } units[UNIT_SLOTS];
};

/* Returns 1 when it may have been used since it was cleaned. */
static int check_holders(const struct station *station, const struct holder_search *search, struct admission *admission,
                         struct error *error)
{
    struct holders holders = {0};
    int r = holders_find_settled(search, SETTLE_MS, &holders, error);

    admission->occupied = r == 0 && holders_block(&holders);
    admission->units[admission->slot].newest_client = holders.newest_client;
    if (admission->occupied) {
        holders_explain(&holders, error);
        r = -EBUSY;
    } else if (r == 0) {
        r = holders.of_kind[HOLDER_MONITOR] ||
            station->clean_mark != gate_exempt_opens(search->gate, search->gpu, search->partition);
    }
    holders_free(&holders);
    return r;
}

/* The firmware cleans between tenants only from when isolation is on, so what came before is cleaned here. Only
 * once: each clean stops everybody's compute for 250 ms. */
static int join_unit(const struct station *station, const struct holder_search *search, struct admission *admission,
                     struct error *error)
{
    struct admitted_unit *result = &admission->units[admission->slot];
    enum isolation_wish wish = unit_isolation_wish(&station->server->policy, station->unit);
    int r = isolate_now(station->server, search, wish, error);

    if (r < 0) {
        admission->slot = UNIT_SLOTS; /* this lease's failure, and no reason to end the others */
        return r;
    }
    result->isolation = wish;
    result->isolation_changed = r > 0;
    admission->cleaning = unit_needs_kernel_isolation(station->unit) && !unit_has_had_strangers(station->unit);
    r = admission->cleaning ? clean_among_tenants(station, search, error) : 0;
    admission->cleaning = r < 0;
    return r;
}

static int remember_power(const struct server *server, const struct holder_search *search, struct admission *admission,
                          struct error *error)
{
    if (!lease_remembers_power(&server->policy, &admission->tenancy->lease, admission->slot))
        return 0;
    int r = power_remember(search->root, server->power_directory, search->gpu, error);
    if (r != -ENOSPC && r != -EDQUOT && r != -EROFS)
        return r;
    admission->slot = UNIT_SLOTS; /* no fault of the GPU's */
    return error_set(error, r, "%s. An admin must free some space there", error->text);
}

/* Before the first lease, since a canary needs the unit to itself. */
static bool needs_switch_canary(const struct lease *lease, const struct station *station)
{
    const struct unit *unit = station->unit;

    return lease->request.shared && lease->request.kind == LEASE_BROKERED && unit->facts.switch_unproven &&
           unit->slices.rule == SLICING_OFF && unit->facts.cleaning == CLEANING_FIRMWARE && unit_may_clean(unit) &&
           unit_is_fenced(&station->server->policy, unit) &&
           unit_isolation_wish(&station->server->policy, unit) == WISH_ON;
}

static int prepare_unit(const struct server *server, struct admission *admission, struct error *error)
{
    const struct station *station = server->stations[admission->slot];
    const struct unit *unit = station->unit;
    struct admitted_unit *result = &admission->units[admission->slot];
    struct holder_search search;

    if (!station_locate(server, admission->slot, &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    if (lease_joins(&admission->tenancy->lease, unit)) {
        int joined = join_unit(station, &search, admission, error);
        return joined < 0 ? joined : remember_power(server, &search, admission, error);
    }
    int r = unit_is_fenced(&server->policy, unit) ? check_holders(station, &search, admission, error) : 1;
    result->opened_by_exempt = r > 0 && unit_is_fenced(&server->policy, unit);
    /* The gate cannot tell root's monitor from root's job. */
    if (result->opened_by_exempt && !unit_has_cleaner(unit) && unit_must_be_clean(&server->policy, unit)) {
        admission->occupied = true;
        return error_set(error, -EBUSY, "an exempt process, such as root's, has opened it");
    }
    admission->cleaning = r >= 0 && unit_may_clean(unit) && (r > 0 || unit_needs_clean(unit));
    if (admission->cleaning)
        r = clean_now(station, &search, &result->clean, error);
    if (r < 0)
        return r;
    admission->cleaning = false;
    enum isolation_wish wish = unit_isolation_wish(&server->policy, unit);
    r = isolate_now(server, &search, wish, error);
    if (r < 0)
        return r;
    result->isolation = wish;
    result->isolation_changed = r > 0;
    if (needs_switch_canary(&admission->tenancy->lease, station))
        canary_try_switch(station, &search, &result->switch_finding);
    return remember_power(server, &search, admission, error);
}

static int make_cgroup(const struct server *server, struct admission *admission, struct error *error)
{
    const struct tenancy *tenancy = admission->tenancy;
    bool brokered = tenancy->lease.request.kind == LEASE_BROKERED;
    /* An earlier daemon may have got further with this lease. */
    AUTO_CLOSE int earlier = tenancy->cgroup_id ? cgroup_open_by_id(server->cgroup_root, tenancy->cgroup_id) : -1;

    if (earlier >= 0 && (brokered || cgroup_holds(server->cgroup_root, tenancy->cgroup_id, tenancy->client.anchor.pid)))
        return 0;
    if (brokered) {
        AUTO_CLOSE int parent =
            cgroup_limits_copy(server->cgroup_root, server->helpers_cgroup, tenancy->client.anchor.pid, error);
        if (parent < 0)
            return parent;
        AUTO_CLOSE int cgroup = cgroup_make_job(parent, tenancy->lease.id);
        admission->cgroup_id = cgroup_id(cgroup);
        return cgroup < 0 ? error_set(error, cgroup, "cannot make a cgroup for the worker: %m") : 0;
    }
    AUTO_CLOSE int client = anchor_open(&tenancy->client.anchor);
    if (client < 0)
        return error_set(error, client, "the caller has gone");
    AUTO_CLOSE int cgroup =
        cgroup_enter_job(server->cgroup_root, tenancy->client.anchor.pid, client, tenancy->lease.id, error);
    admission->cgroup_id = cgroup_id(cgroup);
    return cgroup < 0 ? cgroup : 0;
}

static bool needs_cgroup(const struct tenancy *tenancy)
{
    return server_has_gate(tenancy->server) && !lease_is_standing(&tenancy->lease) &&
           !lease_is_on_behalf(&tenancy->lease);
}

static int admission_work(const struct server *server, void *data, struct error *error)
{
    struct admission *admission = data;
    const struct lease *lease = &admission->tenancy->lease;

    admission->machine_changed = refresh_is_stale(server);
    if (admission->machine_changed)
        return 0;
    FOR_EACH_UNIT(slot, &lease->units) {
        admission->slot = lease->outer_id ? UNIT_SLOTS : slot;
        int r = lease->outer_id ? 0 : prepare_unit(server, admission, error);
        if (r < 0)
            return r;
    }
    admission->slot = UNIT_SLOTS;
    int r = lease_wipes_run(&admission->wipes, error);
    return r == 0 && needs_cgroup(admission->tenancy) ? make_cgroup(server, admission, error) : r;
}

static void warn_of_residue(struct tenancy *tenancy, const struct unit *unit)
{
    const struct policy *policy = &tenancy->server->policy;
    bool expected = !unit_is_fenced(policy, unit) && unit->residue == RESIDUE_UNKNOWN;

    if (unit_has_cleaner(unit) || unit->facts.clean == CLEAN_OFF ||
        (expected && unit->facts.clean != CLEAN_BEST_EFFORT) ||
        !unit_holds_anothers_data(unit, tenancy->lease.request.tenant.id))
        return;
    tenancy_notice(tenancy, "GPU %s was not cleaned, so it may hold an earlier user's data and keep yours: %s",
                   unit->facts.id, unit->facts.cleaner_remark);
}

static void conclude(struct tenancy *tenancy, const char *failure)
{
    struct policy *policy = &tenancy->server->policy;

    if (!failure && !tenancy->lease.outer_id && tenancy->lease.state == LEASE_ADMITTING)
        FOR_EACH_UNIT(slot, &tenancy->lease.units) {
            const struct unit *unit = &policy->units[slot];
            warn_of_residue(tenancy, unit);
            if (lease_joins(&tenancy->lease, unit))
                tenancy->joined_others |= unit->tenants_mixed;
            else
                receipt_take(tenancy->server->stations[slot], &tenancy->lease.request.tenant);
        }
    policy_admitted(policy, &tenancy->lease, failure);
}

static void take_unit_result(struct station *station, const struct admitted_unit *result)
{
    if (!station->unit->departing)
        station->newest_client = result->newest_client;
    if (result->clean.cleaned || result->clean.clean_failure[0])
        station_note_clean(station, &result->clean);
    if (result->isolation != WISH_LEAVE)
        policy_isolation_seen(&station->server->policy, station->unit, result->isolation == WISH_ON,
                              result->isolation_changed);
    if (result->switch_finding.detail[0])
        station_take_switch_finding(station, &result->switch_finding);
}

/* Under Clean=best-effort. */
static void warn_of_exempt_use(struct tenancy *tenancy, const struct station *station,
                               const struct admitted_unit *result)
{
    if (!result->opened_by_exempt || result->clean.cleaned || station->unit->facts.clean == CLEAN_OFF ||
        station->unit->residue != RESIDUE_NONE)
        return;
    tenancy_notice(
        tenancy,
        "GPU %s cannot be cleaned, and an exempt process such as root's has opened it: it may hold that one's data",
        station->unit->facts.id);
}

static void admission_done(struct server *server, void *data, const char *failure)
{
    struct admission *admission = data;
    struct tenancy *tenancy = admission->tenancy;

    lease_wipes_end(&admission->wipes, tenancy, failure == NULL);
    if (failure && admission->slot == UNIT_SLOTS) {
        admission->slot = lease_wipes_culprit(&admission->wipes, tenancy, &admission->occupied);
        admission->cleaning = admission->slot < UNIT_SLOTS && !admission->occupied;
    }
    if (admission->machine_changed) {
        FOR_EACH_UNIT(slot, &tenancy->lease.units)
            server->stations[slot]->admitted_epoch = 0;
        tenancy->awaits_refresh = true;
        refresh_start(server);
        return;
    }
    if (admission->cgroup_id)
        tenancy->cgroup_id = admission->cgroup_id;
    if (!tenancy->lease.outer_id)
        FOR_EACH_UNIT(slot, &tenancy->lease.units) {
            if (!failure)
                warn_of_exempt_use(tenancy, server->stations[slot], &admission->units[slot]);
            take_unit_result(server->stations[slot], &admission->units[slot]);
        }
    if (task_was_interrupted(server, failure)) {
        tenancy_admit(tenancy);
        return;
    }
    if (failure && admission->cleaning)
        counters_add_clean(&server->counters, admission->slot, "failed");
    if (failure && admission->slot < UNIT_SLOTS)
        policy_unit_unfit(&server->policy, &tenancy->lease, &server->policy.units[admission->slot], admission->occupied,
                          failure);
    else if (!failure && lease_wipes_lack_one(&admission->wipes, tenancy))
        tenancy_admit(tenancy);
    else
        conclude(tenancy, failure);
}

static bool touches_the_host(const struct tenancy *tenancy)
{
    const struct policy *policy = &tenancy->server->policy;

    FOR_EACH_UNIT(slot, &tenancy->lease.units)
        if (unit_may_clean(&policy->units[slot]) || wipe_is_allowed(tenancy->server->stations[slot]) ||
            unit_isolation_wish(policy, &policy->units[slot]) != WISH_LEAVE)
            return true;
    return server_has_gate(tenancy->server);
}

bool tenancy_is_only_booked(const struct tenancy *tenancy)
{
    const struct lease *lease = &tenancy->lease;

    return !lease->power_level && !lease->request.shared && lease->request.kind != LEASE_BROKERED &&
           !touches_the_host(tenancy);
}

void tenancy_admit(struct tenancy *tenancy)
{
    static const struct task_kind kind = {"preparing the GPU", sizeof(struct admission), admission_work, admission_done,
                                          NULL};
    struct server *server = tenancy->server;
    struct admission admission;
    uint64_t timeout_ms = SLACK_MS;

    tenancy->awaits_refresh = tenancy->awaits_wipe = false;
    if (tenancy->lease.state != LEASE_ADMITTING || !touches_the_host(tenancy)) {
        conclude(tenancy, NULL);
        return;
    }
    memset(&admission, 0, offsetof(struct admission, units));
    tenancy->awaits_wipe = !lease_wipes_begin(&admission.wipes, tenancy, &timeout_ms);
    if (tenancy->awaits_wipe)
        return;
    admission.tenancy = tenancy;
    admission.slot = UNIT_SLOTS;
    FOR_EACH_UNIT(slot, &tenancy->lease.units) {
        struct station *station = server->stations[slot];
        station->admitted_epoch = station->unit->epoch;
        timeout_ms = time_after(timeout_ms, server->config.clean_timeout_ms);
        if (needs_switch_canary(&tenancy->lease, station))
            timeout_ms = time_after(timeout_ms, server->config.clean_timeout_ms);
    }
    task_start(server, &kind, &admission, offsetof(struct admission, units), timeout_ms);
}

static bool is_stored(const struct tenancy *tenancy)
{
    FOR_EACH_UNIT(slot, &tenancy->lease.units)
        if (tenancy->server->stations[slot]->unsaved)
            return false;
    return !tenancy->unsaved;
}

void tenancy_open(struct tenancy *tenancy)
{
    struct server *server = tenancy->server;
    struct error error;
    int r = 0;

    if (tenancy->lease.state != LEASE_ADMITTING)
        r = error_set(&error, -ECANCELED, "the lease has ended");
    else if (!is_stored(tenancy))
        r = error_set(&error, -EIO, "the daemon cannot store the lease: an admin must free some space in %s",
                      server->options.state_directory);
    else
        r = tenancy_open_gate(tenancy, &error);
    if (r == 0 && tenancy->lease.request.kind == LEASE_BROKERED) {
        tenancy_start_worker(tenancy);
        return;
    }
    /* These outlive the command that asked for them. */
    if (r == 0 && (lease_is_standing(&tenancy->lease) || tenancy->lease.request.kind == LEASE_BATCH))
        vigil_stop(&tenancy->client);
    tenancy->began_at = wall_time(server->policy.now);
    policy_opened(&server->policy, &tenancy->lease, r < 0 ? error.text : NULL);
}
