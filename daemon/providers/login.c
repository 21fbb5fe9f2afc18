#include "daemon/providers/login.h"

#include "daemon/api/requests.h"
#include "daemon/loop/log.h"
#include "daemon/report/describe.h"
#include "daemon/state/device.h"
#include "daemon/state/records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool is_logged_in(const struct server *server, uid_t uid)
{
    const struct session *session;

    LIST_FOREACH(session, &server->sessions, link)
        if (session->uid == uid)
            return true;
    return false;
}

static struct tenancy *login_lease_of(const struct server *server, uid_t uid)
{
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        if (tenancy->lease.request.kind == LEASE_LOGIN && tenancy->who.uid == uid &&
            tenancy->lease.state < LEASE_ENDING)
            return tenancy;
    return NULL;
}

/* Returns the devices that there is something to say about. One that is leased is cleaned when its lease ends. */
static struct device_set clean_open_devices(struct server *server)
{
    struct device_set devices = {0};

    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        struct policy_device *device = &server->policy.devices[slot];
        if (device->facts.mode != MODE_OPEN || device->facts.clean == CLEAN_OFF ||
            !policy_may_order_clean(device, NULL))
            continue;
        device_set_add(&devices, slot);
        policy_order_clean(&server->policy, device);
    }
    return devices;
}

static void session_free(struct session *session)
{
    LIST_REMOVE(session, link);
    vigil_stop(&session->leader);
    free(session);
}

static struct device_set session_close(struct session *session)
{
    struct server *server = session->server;
    uid_t uid = session->uid;
    struct tenancy *lease = login_lease_of(server, uid);

    record_drop(server, &session->record);
    session_free(session);
    if (is_logged_in(server, uid))
        return (struct device_set){0};
    if (lease)
        policy_logged_in(&server->policy, &lease->lease, false);
    return clean_open_devices(server);
}

static void on_leader_exit(evutil_socket_t fd, short what, void *session)
{
    struct server *server = ((struct session *)session)->server;

    (void)fd;
    (void)what;
    server_wake(server);
    session_close(session);
    server_settle(server);
}

int session_restore(struct server *server, uid_t uid, struct pidref leader, unsigned record)
{
    struct session *session = calloc(1, sizeof(*session));

    if (!session)
        return -ENOMEM;
    *session = (struct session){server, uid, {.pidref = leader, .pidfd = -1}, record, {0}};
    LIST_INSERT_HEAD(&server->sessions, session, link);
    return 0;
}

void sessions_resume(struct server *server)
{
    struct session *session;
    struct tenancy *tenancy;

    LIST_FOREACH(session, &server->sessions, link)
        vigil_start(&session->leader, server->events, on_leader_exit, session);
    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        if (tenancy->lease.request.kind == LEASE_LOGIN && !is_logged_in(server, tenancy->who.uid))
            policy_logged_in(&server->policy, &tenancy->lease, false);
}

void sessions_free(struct server *server)
{
    for (struct session *session = LIST_FIRST(&server->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        session_free(session);
    }
}

static void describe_clean(const struct peer *peer, const struct station *station, struct lines *lines)
{
    const struct policy_device *device = station->device;
    const char *registers = device->facts.cleaning == CLEANING_SCRUB ? "vector registers" : "registers";

    if (station->cleaned_tick < peer->tick)
        lines_add(lines, "GPU %s is open to all and was not cleaned: %s", device->facts.id,
                  station_why_not_cleaned(station));
    else if (station->residents)
        lines_add(lines, "GPU %s: LDS and %s were cleaned, but %u other process%s still resident", device->facts.id,
                  registers, station->residents, station->residents == 1 ? " was" : "es were");
    else
        lines_add(lines, "GPU %s: LDS and %s were cleaned", device->facts.id, registers);
}

static void reply_once_settled(struct peer *peer)
{
    const struct tenancy *tenancy = peer->lease_id ? tenancy_find(peer->server, peer->lease_id) : NULL;
    struct lines lines;
    char gpus[REASON_SIZE];

    if (!cleans_have_settled(peer) || (tenancy && tenancy->lease.state < LEASE_ACTIVE))
        return;
    lines_start(&lines);
    FOR_EACH_DEVICE(slot, &peer->devices)
        describe_clean(peer, peer->server->stations[slot], &lines);
    if (tenancy && tenancy->lease.state == LEASE_ACTIVE) {
        devices_describe(&peer->server->policy, &tenancy->lease.devices, gpus, sizeof(gpus));
        lines_add(&lines, "%s: leased to you until your last logout", gpus);
    } else if (peer->lease_id) {
        lines_add(&lines,
                  "no GPU could be leased to you at login: see `gpuvalet status`; `gpuvalet reserve` waits for one");
    }
    lines_reply(&lines, peer);
}

/* Returns the lease's id, also when it was refused. */
static uint64_t lease_at_login(struct server *server, const Wire__Session *message)
{
    struct credentials who = {.uid = message->uid, .group_count = message->n_groups, .groups = message->groups};
    struct tenancy *tenancy = tenancy_new(server, LEASE_LOGIN, &who, "");
    uint64_t id = server->next_lease_id;
    struct refusal refusal;

    if (!tenancy)
        return 0;
    struct request *request = &tenancy->lease.request;
    account_suggest_name(tenancy->account, message->user);
    tenancy_name(tenancy);
    tenancy_set_limits(tenancy);
    request->count = message->lease_count;
    request->duration = request->max_duration;
    request_set_wait(request, server->policy.now, 0);
    tenancy_submit(tenancy, &refusal);
    return id;
}

static void open_session(struct peer *peer, const Wire__Session *message)
{
    struct server *server = peer->server;
    struct tenancy *lease = login_lease_of(server, message->uid);
    struct device_set reserved = tenant_reserved_devices(&server->policy, message->uid);
    bool first = !is_logged_in(server, message->uid);
    struct pidref leader;

    if (pidref_make(peer->pid, peer->pidfd, &leader) < 0 || session_restore(server, message->uid, leader, 0) < 0)
        return;
    struct session *session = LIST_FIRST(&server->sessions);
    vigil_start(&session->leader, server->events, on_leader_exit, session);
    int r = record_session(server, session);
    if (r < 0)
        log_message(LOG_ERR, "cannot store a login in %s: %s", server->options.state_directory, strerror(-r));
    if (first)
        peer->devices = clean_open_devices(server);
    if (lease) {
        policy_logged_in(&server->policy, &lease->lease, true);
        peer->lease_id = lease->lease.id;
    } else if (message->lease_count && device_set_empty(&reserved)) {
        peer->lease_id = lease_at_login(server, message);
    }
}

static void close_session(struct peer *peer, uid_t uid)
{
    struct session *session;

    LIST_FOREACH(session, &peer->server->sessions, link) {
        if (session->uid == uid && session->leader.pidref.pid == peer->pid) {
            peer->devices = session_close(session);
            return;
        }
    }
}

void on_session(struct peer *peer, const Wire__Request *request)
{
    peer->devices = (struct device_set){0};
    peer->lease_id = 0;
    if (request->session->open)
        open_session(peer, request->session);
    else
        close_session(peer, request->session->uid);
    peer_defer(peer, reply_once_settled);
}
