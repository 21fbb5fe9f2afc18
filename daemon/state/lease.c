#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/engine/machine/directory.h"
#include "daemon/loop/log.h"
#include "daemon/report/audit.h"
#include "daemon/state/records.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

/* FNV-1a. Collisions can be made, so it tells apart only names that one and the same user chose. */
uint64_t name_hash(const char *name)
{
    uint64_t hash = UINT64_C(14695981039346656037);

    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * UINT64_C(1099511628211);
    return hash;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    struct tenancy *tenancy = argument;
    struct server *server = tenancy->server;

    (void)fd;
    (void)what;
    server_wake(server);
    policy_lease_timer(&server->policy, &tenancy->lease);
    server_settle(server);
}

void tenancy_name(struct tenancy *tenancy)
{
    struct tenant *tenant = &tenancy->lease.request.tenant;

    TEXT_FORMAT(tenant->name, "%s", tenancy->account->name);
    if (tenancy->who.owner)
        TEXT_APPEND(tenant->name, " (uid %u)", tenancy->who.uid);
}

static void book(struct tenancy *tenancy)
{
    const struct credentials *who = &tenancy->who;
    struct account *account = tenancy->account;
    struct request *request = &tenancy->lease.request;

    account->leases++;
    account->wants_groups |= who->chose_groups;
    request->owner = account->uid;
    request->contained = who->contained;
    request->tenant.id = who->uid == CONTAINED_ROOT ? 0 : who->uid;
    /* Containers of different owners run as the same few uids, so each such lease is a tenant of its own. */
    if (who->stranger || who->uid == CONTAINED_ROOT)
        request->tenant.id |= (tenancy->server->next_lease_id << 32) & (TENANT_CONTAINER - 1);
    request->tenant.owner = who->owner;
    tenancy_name(tenancy);
}

struct tenancy *tenancy_new(struct server *server, enum lease_kind kind, const struct credentials *who,
                            const char *note)
{
    struct tenancy *tenancy = calloc(1, sizeof(*tenancy));

    if (!tenancy)
        return NULL;
    tenancy->server = server;
    tenancy->client.pidfd = tenancy->worker.pidfd = tenancy->power_keeper.pidfd = tenancy->worker_socket = -1;
    tenancy->lease.request = (struct request){.kind = kind, .count = 1, .give_up_at = NEVER, .duration = NEVER};
    evtimer_assign(&tenancy->timer, server->events, on_timer, tenancy);
    evtimer_assign(&tenancy->look_timer, server->events, tenancy_on_look_timer, tenancy);
    TAILQ_INSERT_TAIL(&server->tenancies, tenancy, link);
    server->tenancy_count++;

    gid_t *groups = calloc(who->group_count + 1, sizeof(gid_t));
    tenancy->who = *who;
    tenancy->who.groups = groups;
    tenancy->note = strdup(note ? note : "");
    tenancy->account = kind == LEASE_SERVICE ? NULL : account_get(server, who->owner ? who->owner : who->uid);
    if (tenancy->account)
        book(tenancy);
    if (!groups || !tenancy->note || (kind != LEASE_SERVICE && !tenancy->account) ||
        getrandom(tenancy->token, sizeof(tenancy->token), 0) != sizeof(tenancy->token)) {
        tenancy_free(tenancy);
        return NULL;
    }
    config_copy_groups(&server->config, who, groups);
    return tenancy;
}

void tenancy_free(struct tenancy *tenancy)
{
    struct server *server = tenancy->server;

    for (struct peer *peer; (peer = LIST_FIRST(&tenancy->peers));) {
        LIST_REMOVE(peer, tenancy_link);
        peer->tenancy = NULL;
    }
    if (tenancy->to_tell)
        TAILQ_REMOVE(&server->tenancies_to_tell, tenancy, tell_link);
    TAILQ_REMOVE(&server->tenancies, tenancy, link);
    server->tenancy_count--;
    event_del(&tenancy->timer);
    event_del(&tenancy->look_timer);
    if (event_initialized(&tenancy->worker_report) && event_pending(&tenancy->worker_report, EV_READ, NULL)) {
        event_del(&tenancy->worker_report);
        close(event_get_fd(&tenancy->worker_report));
    }
    pacing_close(tenancy);
    vigil_stop(&tenancy->client);
    vigil_stop(&tenancy->worker);
    vigil_stop(&tenancy->power_keeper);
    scope_close(&tenancy->worker_socket);
    if (tenancy->account) {
        tenancy->account->leases--;
        account_drop_if_unused(tenancy->account);
    }
    for (size_t i = 0; i < tenancy->notice_count; i++)
        free(tenancy->notices[i]);
    free(tenancy->power_failure);
    free((void *)tenancy->who.groups);
    free(tenancy->note);
    free(tenancy);
}

struct tenancy *tenancy_find(const struct server *server, uint64_t id)
{
    const struct policy_lease *lease;
    struct tenancy *tenancy;

    /* It is usually granted, and those are few however long the line is. */
    TAILQ_FOREACH(lease, &server->policy.granted, link)
        if (lease->id == id)
            return tenancy_of(lease);
    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        if (tenancy->lease.id == id)
            return tenancy;
    return NULL;
}

void tenancy_set_limits(struct tenancy *tenancy)
{
    const struct server *server = tenancy->server;
    struct request *request = &tenancy->lease.request;
    struct credentials limited_as;
    unsigned doubts = lookup_limited_as(tenancy, &limited_as);
    struct user_limits limits = config_user_limits(&server->config, &limited_as, doubts);

    request->limits_unsure = doubts || config_names_have(&server->config.names, NAME_UNASKED);
    /* A scheduler has limits of its own. */
    request->max_devices = request->kind == LEASE_BATCH ? UINT32_MAX : limits.max_gpus;
    request->max_duration = request->kind == LEASE_BATCH ? NEVER : limits.max_duration_ms;
    request->weight = limits.weight;
    request->allowed_gpus = 0;
    const struct credentials *who =
        tenancy->who.stranger ? &(struct credentials){.uid = CONTAINED_ROOT} : &tenancy->who;
    for (unsigned slot = 0; slot < GPU_SLOTS; slot++)
        if (server->slots[slot].pci[0] && config_allows_gpu(&server->config, who, server->slots[slot].pci))
            request->allowed_gpus |= UINT64_C(1) << slot;
}

bool tenancy_submit(struct tenancy *tenancy, struct refusal *refusal)
{
    struct server *server = tenancy->server;

    tenancy->lease.id = server->next_lease_id++;
    if (policy_request(&server->policy, &tenancy->lease, refusal)) {
        if (tenancy->client.pidfd < 0)
            tenancy_watch_client(tenancy);
        if (tenancy->account &&
            (tenancy->lease.request.kind == LEASE_BATCH || tenancy->lease.request.kind == LEASE_LOGIN))
            lookup_account(tenancy->account); /* root has asked in their place */
        return true;
    }
    audit_refusal(tenancy, refusal);
    tenancy_free(tenancy);
    return false;
}

void tenancy_save(struct tenancy *tenancy)
{
    struct server *server = tenancy->server;
    struct policy_lease *lease = &tenancy->lease;
    int r = lease->state == LEASE_GONE ? 0 : record_tenancy(tenancy);

    if (r < 0 && !tenancy->unsaved)
        log_message(LOG_ERR, "cannot store lease %" PRIu64 " in %s: %s. Free some space there", lease->id,
                    server->options.state_directory, strerror(-r));
    tenancy->unsaved = r < 0;
    timer_set(server, &tenancy->timer, lease_deadline(&server->policy, lease));
    tenancy_changed(tenancy);
    status_changed(server);
}

static void vigil_take(struct vigil *vigil, int pidfd, struct event_base *events, event_callback_fn on_exit,
                       void *argument)
{
    vigil->pidfd = pidfd;
    event_assign(&vigil->exited, events, pidfd < 0 ? -1 : pidfd, EV_READ, on_exit, argument);
    if (pidfd < 0)
        event_active(&vigil->exited, EV_READ, 0);
    else
        event_add(&vigil->exited, NULL);
}

void vigil_start(struct vigil *vigil, struct event_base *events, event_callback_fn on_exit, void *argument)
{
    struct pidref pidref = vigil->pidref;

    vigil_stop(vigil);
    if (!pidref.pid)
        return;
    vigil->pidref = pidref;
    vigil_take(vigil, pidref_open_quickly(&pidref), events, on_exit, argument);
}

void vigil_stop(struct vigil *vigil)
{
    if (event_initialized(&vigil->exited))
        event_del(&vigil->exited);
    scope_close(&vigil->pidfd);
    vigil->pidref = (struct pidref){0};
}

bool vigil_is_over(const struct vigil *vigil)
{
    return vigil->pidref.pid && (vigil->pidfd < 0 || process_wait(vigil->pidfd, 0));
}

/* A worker leaves when the daemon dies with the client's end of its socket. */
static bool replace_worker(struct tenancy *tenancy)
{
    if (!tenancy->socket_lost)
        return false;
    tenancy->socket_lost = false;
    return policy_reopen(&tenancy->server->policy, &tenancy->lease);
}

static void on_process_exit(evutil_socket_t fd, short what, void *argument)
{
    struct tenancy *tenancy = argument;
    struct server *server = tenancy->server;

    (void)fd;
    (void)what;
    server_wake(server);
    /* A worker also leaves when its client does. */
    if (vigil_is_over(&tenancy->client))
        policy_end(&server->policy, &tenancy->lease, END_EXITED, "its process exited");
    else if (!replace_worker(tenancy))
        policy_end(&server->policy, &tenancy->lease, END_WORKER_LOST, "its worker process ended");
    server_settle(server);
}

void tenancy_watch_client(struct tenancy *tenancy)
{
    vigil_start(&tenancy->client, tenancy->server->events, on_process_exit, tenancy);
}

bool tenancy_watch_peer(struct tenancy *tenancy, const struct peer *peer)
{
    if (pidref_make(peer->pid, peer->pidfd, &tenancy->client.pidref) < 0)
        return false;
    vigil_take(&tenancy->client, fcntl(peer->pidfd, F_DUPFD_CLOEXEC, 0), tenancy->server->events, on_process_exit,
               tenancy);
    return true;
}

void tenancy_watch_worker(struct tenancy *tenancy)
{
    vigil_start(&tenancy->worker, tenancy->server->events, on_process_exit, tenancy);
}

struct holder_filter holder_filter_of(const struct tenant *tenant, uint64_t newest_client)
{
    struct holder_filter filter = {.newest_client = newest_client};

    if (tenant->id & TENANT_SERVICE) {
        TEXT_FORMAT(filter.unit, "%s", tenant->name);
        return filter;
    }
    filter.by_uid = true;
    filter.uid = tenant_uid(tenant);
    TEXT_FORMAT(filter.unit, "user-%u.slice", filter.uid);
    return filter;
}
