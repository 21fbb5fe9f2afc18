/* Carries out what the policy asks for. */
#include "common/base/clock.h"
#include "common/base/quantity.h"
#include "daemon/api/status.h"
#include "daemon/engine/machine/device_watch.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/engine/machine/repartition.h"
#include "daemon/report/audit.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"
#include "daemon/state/records.h"
#include "daemon/tasks/clean/wipe.h"

#include <inttypes.h>
#include <time.h>

enum {
    RENUMBER_MS = 500
};

void server_wake(struct server *server)
{
    server->policy.now = boottime_ms();
}

void timer_set(const struct server *server, struct event *timer, uint64_t deadline)
{
    /* A millisecond late, as the clock is read in whole ones. */
    uint64_t delay = deadline > server->policy.now ? deadline - server->policy.now + 1 : 0;
    const uint64_t year = UINT64_C(365) * 24 * 3600 * 1000;

    delay = delay < year ? delay : year;
    if (deadline == NEVER)
        event_del(timer);
    else
        evtimer_add(timer, (&(struct timeval){(time_t)(delay / 1000), (suseconds_t)(delay % 1000 * 1000)}));
}

uint64_t wall_time(uint64_t time)
{
    static uint64_t offset;
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t measured = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000 - boottime_ms();
    /* Kept while the clock has not been set, so that one moment is always reported alike. */
    if (measured > offset + 500 || measured + 500 < offset)
        offset = measured;
    return time_after(time, offset);
}

static void warn_of_expiry(struct tenancy *tenancy, const char *gpus)
{
    const struct policy_lease *lease = &tenancy->lease;

    tenancy_notice(tenancy,
                   "your lease of %s ends in %s, and its processes with it; `gpuvalet extend --lease %" PRIu64
                   " 1h` keeps it longer",
                   gpus, duration_format(lease->expires_at - tenancy->server->policy.now).text, lease->id);
}

static void warn_of_idleness(struct tenancy *tenancy, const char *gpus)
{
    const struct policy_lease *lease = &tenancy->lease;
    uint64_t now = tenancy->server->policy.now;

    tenancy_notice(tenancy,
                   "your reservation of %s has been idle for %s and another user waits; use it within %s or it ends",
                   gpus, duration_format(now - lease->idle_since).text, duration_format(lease->reclaim_at - now).text);
}

/* The lease is stored, and the journal need not keep its tenant waiting. */
static void announce_grant(struct tenancy *tenancy)
{
    tenancy_tell_now(tenancy);
    FOR_EACH_DEVICE(slot, &tenancy->lease.devices)
        if (tenancy->server->stations[slot]->save_put_off)
            station_save(tenancy->server->stations[slot]);
    audit_grant(tenancy);
}

static void announce_end(struct tenancy *tenancy, const char *gpus)
{
    const struct policy_lease *lease = &tenancy->lease;

    audit_end(tenancy);
    if (lease->was_active && lease_is_user_wide(lease) && LIST_EMPTY(&tenancy->peers) && lease->cause != END_RELEASED &&
        lease->cause != END_LOGGED_OUT)
        tenancy_notice(tenancy, "your reservation of %s has ended: %s", gpus, lease->ending.text);
    /* Now, so that the reason reaches the tenant before any signal. */
    tenancy_tell_now(tenancy);
}

static void announce(struct tenancy *tenancy, enum action_kind kind)
{
    char gpus[REASON_SIZE / 2];

    devices_describe(&tenancy->server->policy, &tenancy->lease.devices, gpus, sizeof(gpus));
    if (kind == LEASE_ENDED)
        announce_end(tenancy, gpus);
    else if (kind == LEASE_WARN_STALLED && tenancy->lease.state == LEASE_WAITING)
        tenancy_notice(tenancy, "still waiting, but %s", tenancy->lease.ending.text);
    else if (kind == LEASE_WARN_EXPIRY && tenancy->lease.state == LEASE_ACTIVE)
        warn_of_expiry(tenancy, gpus);
    else if (kind == LEASE_WARN_IDLE && tenancy->lease.reclaim_at != NEVER)
        warn_of_idleness(tenancy, gpus);
}

static void forget(struct tenancy *tenancy)
{
    struct server *server = tenancy->server;

    pacing_remove(tenancy);
    record_drop(server, &tenancy->record);
    tenancy_free(tenancy);
    status_changed(server);
}

static void act_on_lease(struct tenancy *tenancy, enum action_kind kind)
{
    static void (*const acts[])(struct tenancy *) = {
        [LEASE_CLOSE] = tenancy_close_gate, [LEASE_SAVE] = tenancy_save,
        [LEASE_BEGAN] = announce_grant,     [LEASE_ADMIT] = tenancy_admit,
        [LEASE_LOCK] = tenancy_lock,        [LEASE_UNLOCK] = tenancy_unlock,
        [LEASE_OPEN] = tenancy_open,        [LEASE_CHECK_USAGE] = tenancy_look,
        [LEASE_EVICT] = tenancy_evict,      [LEASE_FORGET] = forget,
        [LEASE_TIMESLICE] = pacing_order,
    };

    if (acts[kind])
        acts[kind](tenancy);
    else
        announce(tenancy, kind);
}

static void act_on_device(struct station *station, enum action_kind kind)
{
    static void (*const acts[])(struct station *) = {
        [DEVICE_SAVE] = station_save,       [DEVICE_QUARANTINED] = audit_quarantine,
        [DEVICE_SCAN] = station_scan,       [DEVICE_CLEAN] = station_clean,
        [DEVICE_ISOLATE] = station_isolate, [DEVICE_CLEAN_SLICE] = station_clean_slice,
    };

    acts[kind](station);
}

static void on_moved(struct policy_lease *lease, void *context)
{
    (void)context;
    tenancy_changed(tenancy_of(lease));
}

void server_number_line(struct server *server)
{
    policy_number_waitlists(&server->policy, on_moved, NULL);
}

void server_on_renumber(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    server_wake(server);
    server_number_line(server);
    server_settle(server);
}

void server_on_deadline(evutil_socket_t fd, short what, void *server)
{
    (void)fd;
    (void)what;
    server_wake(server);
    server_settle(server);
}

/* Where only the books are kept, an admission and its grant are one event. The lease is stored just before it opens and
 * just after, and its devices, which a restart takes from it, after the reply. */
static bool save_can_wait(const struct server *server, const struct action *action)
{
    const struct policy_lease *lease = action->device ? action->device->lease : action->lease;

    if ((action->kind != DEVICE_SAVE && action->kind != LEASE_SAVE) || !lease || lease->state != LEASE_ADMITTING)
        return false;
    if (action->device ? station_of(server, action->device)->unsaved : !(lease->due_actions & 1U << LEASE_ADMIT))
        return false;
    return tenancy_is_only_booked(tenancy_of(lease));
}

static void act(struct server *server)
{
    struct action action;

    while (!server->stopping && policy_next_action(&server->policy, &action)) {
        bool put_off = save_can_wait(server, &action);

        if (action.device && put_off)
            station_of(server, action.device)->save_put_off = true;
        else if (action.device)
            act_on_device(station_of(server, action.device), action.kind);
        else if (!put_off)
            act_on_lease(tenancy_of(action.lease), action.kind);
    }
}

void server_settle(struct server *server)
{
    if (!server->policy.running)
        return;
    act(server);
    while (!server->stopping && (wipe_waiters_advance(server) || repartition_advance(server)))
        act(server);
    if (server->stopping)
        return;
    if (server->tenancy_count <= SHORT_WAITLIST)
        server_number_line(server);
    else if (server->policy.positions_stale && !evtimer_pending(&server->renumber, NULL))
        timer_set(server, &server->renumber, server->policy.now + RENUMBER_MS);
    drains_write_if_due(server);
    peers_try_deferred(server);
    tenancies_tell(server);
    device_watch_update(server);
    server_consider_ready(server);
}
