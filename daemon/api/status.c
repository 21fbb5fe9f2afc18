#include "daemon/api/status.h"

#include "common/base/scope.h"
#include "daemon/api/redact.h"
#include "daemon/engine/machine/directory.h"
#include "daemon/report/describe.h"

enum {
    REFUSALS_MAX = 16,
    REFUSALS_RECENT_MS = 10 * 60 * 1000,
    WARNINGS_MAX = 3 * GPU_SLOTS + 8,
    FOLLOW_MS = 100
};

static const char *const explanations[] = {
    [GATE_NO_LEASE] = "no lease: use `gpuvalet run -- COMMAND` or `gpuvalet reserve`",
    [GATE_ROOT_IN_CONTAINER] = "root in a container is not exempt: it needs a lease, or its unit in Exempt=",
    [GATE_CARD_NODE] = "a managed GPU's card node is never granted: use its render node, or set Mode=open",
    [GATE_OUTSIDE_LEASE] = "its lease had ended, or had not begun",
    [GATE_TOO_DEEP] = "its cgroup is nested too deep for the gate to follow",
};

static char *device_name(struct arena *arena, const struct server *server, uint32_t minor)
{
    for (uint32_t i = 0; i < server->machine->gpu_count; i++) {
        const struct gpu *gpu = &server->machine->gpus[i];
        for (uint32_t n = 0; n < gpu->node_count; n++)
            if (gpu->nodes[n].minor == minor)
                return arena_printf(arena, "/dev/dri/%s%u", gpu->nodes[n].render ? "renderD" : "card", minor);
    }
    return minor == GATE_RULE_KFD ? arena_printf(arena, "/dev/kfd") : arena_printf(arena, "DRM minor %u", minor);
}

/* A stranger's uid is also some user's on the host. */
static size_t find_refusals(const struct peer *peer, struct gate_refusal_record records[REFUSALS_MAX])
{
    const struct server *server = peer->server;
    uint64_t since_ms = server->policy.now > REFUSALS_RECENT_MS ? server->policy.now - REFUSALS_RECENT_MS : 0;

    if (!server_has_gate(server) || peer->who.stranger)
        return 0;
    return gate_refusals(&server->gate, peer_is_admin(peer) ? (uid_t)-1 : peer->who.uid, since_ms * 1000000, records,
                         REFUSALS_MAX);
}

/* True while the directory's answer is worth waiting for. */
static bool name_user(struct server *server, uid_t uid, char name[USER_NAME_SIZE])
{
    struct account *account = account_get(server, uid);

    if (!account) {
        text_format(name, USER_NAME_SIZE, "uid %u", uid);
        return false;
    }
    if (!account->local && !account->lookup.ended_at)
        lookup_account(account);
    bool awaited = lookup_is_awaited(server, account);
    text_format(name, USER_NAME_SIZE, "%s", account->name);
    account_drop_if_unused(account);
    return awaited;
}

static bool refusals_await_names(const struct peer *peer)
{
    struct gate_refusal_record records[REFUSALS_MAX];
    char name[USER_NAME_SIZE];
    bool awaited = false;

    for (size_t i = find_refusals(peer, records); i > 0; i--)
        awaited |= name_user(peer->server, records[i - 1].key.uid, name);
    return awaited;
}

static void describe_refusals(struct arena *arena, const struct peer *peer, Wire__Status *status)
{
    struct server *server = peer->server;
    struct gate_refusal_record records[REFUSALS_MAX];
    size_t count = find_refusals(peer, records);

    status->refusals = arena_alloc(arena, count * sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        Wire__Refusal *refusal = arena_new_message(arena, &wire__refusal__descriptor);
        const struct gate_refusal *last = &records[i].last;
        char name[USER_NAME_SIZE];
        if (arena->exhausted)
            return;
        name_user(server, records[i].key.uid, name);
        refusal->uid = records[i].key.uid;
        refusal->user = arena_printf(arena, "%s", name);
        refusal->pid = last->pid;
        refusal->command = arena_printf(arena, "%.*s", (int)sizeof(last->command), last->command);
        refusal->device = device_name(arena, server, last->minor);
        refusal->last_at = wall_time(last->time_ns / 1000000);
        refusal->count = last->count;
        refusal->explanation = (char *)explanations[records[i].key.cause % COUNT_OF(explanations)];
        status->refusals[status->n_refusals++] = refusal;
    }
}

static void describe_waiting(struct arena *arena, struct server *server, Wire__Status *status)
{
    const struct tenancy *tenancy;

    server_number_line(server);
    status->waiting = arena_alloc(arena, server->tenancy_count * sizeof(void *));
    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        if (status->waiting && tenancy->lease.state == LEASE_WAITING) {
            status->waiting[tenancy->lease.position - 1] = describe_lease(arena, tenancy);
            status->n_waiting++;
        }
    }
}

struct warning_list {
    struct arena *arena;
    Wire__Status *status;
};

static void add_warning(const char *text, void *context)
{
    const struct warning_list *list = context;

    if (list->status->warnings && list->status->n_warnings < WARNINGS_MAX)
        list->status->warnings[list->status->n_warnings++] = arena_printf(list->arena, "%s", text);
}

static void send_status(struct peer *peer, bool counters,
                        void (*send)(struct peer *, Wire__Reply *, struct frame_fds *))
{
    struct server *server = peer->server;
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Status status = WIRE__STATUS__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;

    status.gpus = arena_alloc(&arena, server->policy.device_count * sizeof(void *));
    for (unsigned i = 0; status.gpus && i < server->policy.device_count; i++)
        status.gpus[status.n_gpus++] = describe_device(&arena, server, server->policy.order[i]);
    describe_waiting(&arena, server, &status);
    describe_refusals(&arena, peer, &status);
    status.warnings = arena_alloc(&arena, WARNINGS_MAX * sizeof(void *));
    warnings_list(server, add_warning, &(struct warning_list){&arena, &status});
    if (counters)
        counters_describe(&arena, &server->counters, &server->policy, &status);
    WIRE_SET(&status, enforcing, server->config.enforce);
    if (server->kfd_locked)
        WIRE_SET(&status, kfd_locked, true);
    if (peer->who.contained && !arena.exhausted)
        redact_status(peer, &status);
    reply.status = &status;
    peer->missed_status = false;
    if (arena.exhausted)
        peer_break(peer, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory");
    else
        send(peer, &reply, NULL);
    arena_free(&arena);
}

static void reply_once_surveyed(struct peer *peer)
{
    const struct status_feed *feed = peer->server->status_feed;

    if ((feed->surveyed_tick > peer->tick || feed->survey_is_slow) && !refusals_await_names(peer))
        send_status(peer, peer->wants_counters, peer_reply);
}

void on_status(struct peer *peer, const Wire__Request *request)
{
    peer->wants_counters = request->status->counters;
    if (request->status->follow && !peer->follows) {
        peer->follows = true;
        LIST_INSERT_HEAD(&peer->server->status_feed->followers, peer, follower_link);
    }
    if (!request->status->fresh) {
        send_status(peer, peer->wants_counters, peer_reply);
        return;
    }
    survey_start(peer->server);
    peer_defer(peer, reply_once_surveyed);
}

/* A follower that reads slowly gets the latest state, not each one. */
static void on_changed(evutil_socket_t fd, short what, void *argument)
{
    struct server *server = argument;
    struct peer *peer;

    (void)fd;
    (void)what;
    server_wake(server);
    server->status_feed->pending = false;
    LIST_FOREACH(peer, &server->status_feed->followers, follower_link)
        if (peer->missed_status && STAILQ_EMPTY(&peer->outbox) && peer->try_reply != reply_once_surveyed)
            send_status(peer, false, peer_send_event);
    server_settle(server);
}

void status_wake_followers(struct server *server)
{
    if (!server->status_feed->pending)
        timer_set(server, &server->status_feed->changed,
                  server->policy.now + (server->tenancy_count > SHORT_WAITLIST ? FOLLOW_MS : 0));
    server->status_feed->pending = true;
}

void status_changed(struct server *server)
{
    struct peer *peer;

    LIST_FOREACH(peer, &server->status_feed->followers, follower_link) {
        peer->missed_status = true;
        status_wake_followers(server);
    }
}

int status_feed_open(struct server *server)
{
    server->status_feed = calloc(1, sizeof(*server->status_feed));
    if (!server->status_feed)
        return -ENOMEM;
    evtimer_assign(&server->status_feed->changed, server->events, on_changed, server);
    evtimer_assign(&server->status_feed->patience, server->events, survey_on_patience, server);
    return 0;
}

void status_feed_close(struct server *server)
{
    if (!server->status_feed)
        return;
    event_del(&server->status_feed->changed);
    event_del(&server->status_feed->patience);
    free(server->status_feed);
}
