/* From a lease's being given its devices to its tenant's being let in. */
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/engine/lease/wipe.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/cgroup_limits.h"
#include "daemon/state/device.h"
#include "daemon/tasks/clean/canary.h"

#include <string.h>

enum {
    SETTLE_MS = 2000,
    SLACK_MS = 10000
};

struct admission {
    struct tenancy *tenancy;
    bool machine_changed;
    unsigned slot; /* being worked on, or DEVICE_SLOTS */
    bool occupied;
    bool cleaning; /* the work stopped in a clean */
    uint64_t cgroup_id;
    struct lease_wipes wipes;
    struct admitted_device {
        struct clean_result clean;
        uint64_t newest_client;
        enum isolation_wish isolation;
        bool isolation_changed;
        bool opened_by_exempt;
        struct finding switch_finding;
    } devices[DEVICE_SLOTS];
};

/* Returns 1 when it may have been used since it was cleaned. */
static int check_holders(const struct station *station, const struct holder_search *search, struct admission *admission,
                         struct error *error)
{
    struct holders holders = {0};
    int r = holders_find_settled(search, SETTLE_MS, &holders, error);

    admission->occupied = r == 0 && holders_block(&holders);
    admission->devices[admission->slot].newest_client = holders.newest_client;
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
static int join_device(const struct station *station, const struct holder_search *search, struct admission *admission,
                       struct error *error)
{
    struct admitted_device *result = &admission->devices[admission->slot];
    enum isolation_wish wish = device_isolation_wish(&station->server->policy, station->device);
    int r = isolate_now(station->server, search, wish, error);

    if (r < 0) {
        admission->slot = DEVICE_SLOTS; /* this lease's failure, and no reason to end the others */
        return r;
    }
    result->isolation = wish;
    result->isolation_changed = r > 0;
    admission->cleaning = device_needs_kernel_isolation(station->device) && !device_has_had_strangers(station->device);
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
    admission->slot = DEVICE_SLOTS; /* no fault of the GPU's */
    return error_set(error, r, "%s. An admin must free some space there", error->text);
}

/* Before the first lease, since a canary needs the device to itself. */
static bool needs_switch_canary(const struct policy_lease *lease, const struct station *station)
{
    const struct policy_device *device = station->device;

    return lease->request.shared && lease->request.kind == LEASE_BROKERED && device->facts.switch_unproven &&
           device->slices.rule == SLICING_OFF && device->facts.cleaning == CLEANING_FIRMWARE &&
           device_may_clean(device) && device_is_fenced(&station->server->policy, device) &&
           device_isolation_wish(&station->server->policy, device) == WISH_ON;
}

static int prepare_device(const struct server *server, struct admission *admission, struct error *error)
{
    const struct station *station = server->stations[admission->slot];
    const struct policy_device *device = station->device;
    struct admitted_device *result = &admission->devices[admission->slot];
    struct holder_search search;

    if (!station_locate(server, admission->slot, &search))
        return error_set(error, -ENODEV, "the driver no longer has it");
    if (lease_joins(&admission->tenancy->lease, device)) {
        int joined = join_device(station, &search, admission, error);
        return joined < 0 ? joined : remember_power(server, &search, admission, error);
    }
    int r = device_is_fenced(&server->policy, device) ? check_holders(station, &search, admission, error) : 1;
    result->opened_by_exempt = r > 0 && device_is_fenced(&server->policy, device);
    /* The gate cannot tell root's monitor from root's job. */
    if (result->opened_by_exempt && !device_has_cleaner(device) && device_must_be_clean(&server->policy, device)) {
        admission->occupied = true;
        return error_set(error, -EBUSY, "an exempt process, such as root's, has opened it");
    }
    admission->cleaning = r >= 0 && device_may_clean(device) && (r > 0 || device_needs_clean(device));
    if (admission->cleaning)
        r = clean_now(station, &search, &result->clean, error);
    if (r < 0)
        return r;
    admission->cleaning = false;
    enum isolation_wish wish = device_isolation_wish(&server->policy, device);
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

    if (earlier >= 0 && (brokered || cgroup_holds(server->cgroup_root, tenancy->cgroup_id, tenancy->client.pidref.pid)))
        return 0;
    if (brokered) {
        AUTO_CLOSE int parent =
            cgroup_limits_copy(server->cgroup_root, server->helpers_cgroup, tenancy->client.pidref.pid, error);
        if (parent < 0)
            return parent;
        AUTO_CLOSE int cgroup = cgroup_make_job(parent, tenancy->lease.id);
        admission->cgroup_id = cgroup_id(cgroup);
        return cgroup < 0 ? error_set(error, cgroup, "cannot make a cgroup for the worker: %m") : 0;
    }
    AUTO_CLOSE int client = pidref_open(&tenancy->client.pidref);
    if (client < 0)
        return error_set(error, client, "the caller has gone");
    AUTO_CLOSE int cgroup =
        cgroup_enter_job(server->cgroup_root, tenancy->client.pidref.pid, client, tenancy->lease.id, error);
    admission->cgroup_id = cgroup_id(cgroup);
    return cgroup < 0 ? cgroup : 0;
}

static bool needs_cgroup(const struct tenancy *tenancy)
{
    return server_has_gate(tenancy->server) && !lease_is_user_wide(&tenancy->lease) &&
           !lease_is_external(&tenancy->lease);
}

static int admission_work(const struct server *server, void *data, struct error *error)
{
    struct admission *admission = data;
    const struct policy_lease *lease = &admission->tenancy->lease;

    admission->machine_changed = refresh_is_stale(server);
    if (admission->machine_changed)
        return 0;
    FOR_EACH_DEVICE(slot, &lease->devices) {
        admission->slot = lease->outer_id ? DEVICE_SLOTS : slot;
        int r = lease->outer_id ? 0 : prepare_device(server, admission, error);
        if (r < 0)
            return r;
    }
    admission->slot = DEVICE_SLOTS;
    int r = lease_wipes_run(&admission->wipes, error);
    return r == 0 && needs_cgroup(admission->tenancy) ? make_cgroup(server, admission, error) : r;
}

static void warn_of_residue(struct tenancy *tenancy, const struct policy_device *device)
{
    const struct policy *policy = &tenancy->server->policy;
    bool expected = !device_is_fenced(policy, device) && device->dirty_state == DIRTY_UNKNOWN;

    if (device_has_cleaner(device) || device->facts.clean == CLEAN_OFF ||
        (expected && device->facts.clean != CLEAN_BEST_EFFORT) ||
        !device_holds_anothers_data(device, tenancy->lease.request.tenant.id))
        return;
    tenancy_notice(tenancy, "GPU %s was not cleaned, so it may hold an earlier user's data and keep yours: %s",
                   device->facts.id, device->facts.cleaner_remark);
}

static void conclude(struct tenancy *tenancy, const char *failure)
{
    struct policy *policy = &tenancy->server->policy;

    if (!failure && !tenancy->lease.outer_id && tenancy->lease.state == LEASE_ADMITTING)
        FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
            const struct policy_device *device = &policy->devices[slot];
            warn_of_residue(tenancy, device);
            if (lease_joins(&tenancy->lease, device))
                tenancy->joined_others |= device->tenants_mixed;
            else
                receipt_take(tenancy->server->stations[slot], &tenancy->lease.request.tenant);
        }
    policy_admitted(policy, &tenancy->lease, failure);
}

static void take_device_result(struct station *station, const struct admitted_device *result)
{
    if (!station->device->awaiting_release)
        station->newest_client = result->newest_client;
    if (result->clean.cleaned || result->clean.clean_failure[0])
        station_note_clean(station, &result->clean);
    if (result->isolation != WISH_LEAVE)
        policy_isolation_seen(&station->server->policy, station->device, result->isolation == WISH_ON,
                              result->isolation_changed);
    if (result->switch_finding.detail[0])
        station_take_switch_finding(station, &result->switch_finding);
}

/* Under Clean=best-effort. */
static void warn_of_exempt_use(struct tenancy *tenancy, const struct station *station,
                               const struct admitted_device *result)
{
    if (!result->opened_by_exempt || result->clean.cleaned || station->device->facts.clean == CLEAN_OFF ||
        station->device->dirty_state != DIRTY_NONE)
        return;
    tenancy_notice(
        tenancy,
        "GPU %s cannot be cleaned, and an exempt process such as root's has opened it: it may hold that one's data",
        station->device->facts.id);
}

static void admission_done(struct server *server, void *data, const char *failure)
{
    struct admission *admission = data;
    struct tenancy *tenancy = admission->tenancy;

    lease_wipes_end(&admission->wipes, tenancy, failure == NULL);
    if (failure && admission->slot == DEVICE_SLOTS) {
        admission->slot = lease_wipes_culprit(&admission->wipes, tenancy, &admission->occupied);
        admission->cleaning = admission->slot < DEVICE_SLOTS && !admission->occupied;
    }
    if (admission->machine_changed) {
        FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
            server->stations[slot]->admitted_generation = 0;
        tenancy->awaits_refresh = true;
        refresh_start(server);
        return;
    }
    if (admission->cgroup_id)
        tenancy->cgroup_id = admission->cgroup_id;
    if (!tenancy->lease.outer_id)
        FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
            if (!failure)
                warn_of_exempt_use(tenancy, server->stations[slot], &admission->devices[slot]);
            take_device_result(server->stations[slot], &admission->devices[slot]);
        }
    if (task_was_interrupted(server, failure)) {
        tenancy_admit(tenancy);
        return;
    }
    if (failure && admission->cleaning)
        counters_add_clean(&server->counters, admission->slot, "failed");
    if (failure && admission->slot < DEVICE_SLOTS)
        policy_device_unfit(&server->policy, &tenancy->lease, &server->policy.devices[admission->slot],
                            admission->occupied, failure);
    else if (!failure && lease_wipes_lack_one(&admission->wipes, tenancy))
        tenancy_admit(tenancy);
    else
        conclude(tenancy, failure);
}

static bool touches_the_host(const struct tenancy *tenancy)
{
    const struct policy *policy = &tenancy->server->policy;

    FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
        if (device_may_clean(&policy->devices[slot]) || wipe_is_allowed(tenancy->server->stations[slot]) ||
            device_isolation_wish(policy, &policy->devices[slot]) != WISH_LEAVE)
            return true;
    return server_has_gate(tenancy->server);
}

bool tenancy_is_only_booked(const struct tenancy *tenancy)
{
    const struct policy_lease *lease = &tenancy->lease;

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
    memset(&admission, 0, offsetof(struct admission, devices));
    tenancy->awaits_wipe = !lease_wipes_begin(&admission.wipes, tenancy, &timeout_ms);
    if (tenancy->awaits_wipe)
        return;
    admission.tenancy = tenancy;
    admission.slot = DEVICE_SLOTS;
    FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
        struct station *station = server->stations[slot];
        station->admitted_generation = station->device->generation;
        timeout_ms = time_after(timeout_ms, server->config.clean_timeout_ms);
        if (needs_switch_canary(&tenancy->lease, station))
            timeout_ms = time_after(timeout_ms, server->config.clean_timeout_ms);
    }
    task_start(server, &kind, &admission, offsetof(struct admission, devices), timeout_ms);
}

static bool is_stored(const struct tenancy *tenancy)
{
    FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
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
    if (r == 0 && (lease_is_user_wide(&tenancy->lease) || tenancy->lease.request.kind == LEASE_BATCH))
        vigil_stop(&tenancy->client);
    tenancy->began_at = wall_time(server->policy.now);
    policy_opened(&server->policy, &tenancy->lease, r < 0 ? error.text : NULL);
}
