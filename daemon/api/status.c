#include "daemon/api/status.h"

#include "common/base/scope.h"
#include "daemon/api/exempt.h"
#include "daemon/api/processes.h"
#include "daemon/api/redact.h"
#include "daemon/api/user_names.h"
#include "daemon/engine/core/endings.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/machine/health_check.h"
#include "daemon/engine/machine/status_scan.h"
#include "daemon/report/describe.h"
#include "daemon/report/describe_wait.h"
#include "daemon/report/warnings.h"
#include "daemon/state/ending.h"
#include "daemon/store/protobuf.h"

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

static char *device_name(struct arena *arena, const struct state *state, uint32_t minor)
{
    for (uint32_t i = 0; i < state->machine.gpu_count; i++) {
        const struct gpu *gpu = &state->machine.gpus[i];
        for (uint32_t n = 0; n < gpu->node_count; n++)
            if (gpu->nodes[n].minor == minor)
                return arena_printf(arena, "/dev/dri/%s%u", gpu->nodes[n].render ? "renderD" : "card", minor);
    }
    return minor == GATE_RULE_KFD ? arena_printf(arena, "/dev/kfd") : arena_printf(arena, "DRM minor %u", minor);
}

/* A stranger's uid is also some user's on the host. */
static size_t find_refusals(const struct client *client, struct gate_refusal_record records[REFUSALS_MAX])
{
    const struct state *state = client->state;
    uint64_t since_ms = state->policy.now > REFUSALS_RECENT_MS ? state->policy.now - REFUSALS_RECENT_MS : 0;

    if (!state->has_gate || client->who->stranger)
        return 0;
    return gate_refusals(&client->api->engine->host.gate, client_is_admin(client) ? (uid_t)-1 : client->who->uid,
                         since_ms * 1000000, records, REFUSALS_MAX);
}

static bool refusals_await_names(const struct client *client)
{
    struct gate_refusal_record records[REFUSALS_MAX];
    char name[USER_NAME_SIZE];
    bool awaited = false;

    for (size_t i = find_refusals(client, records); i > 0; i--)
        awaited |= user_name_known(client->api, records[i - 1].key.uid, name);
    return awaited;
}

static void describe_refusals(struct arena *arena, const struct client *client, Wire__Status *status)
{
    struct state *state = client->state;
    struct gate_refusal_record records[REFUSALS_MAX];
    size_t count = find_refusals(client, records);

    status->refusals = arena_alloc(arena, count * sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        Wire__Refusal *refusal = arena_new_message(arena, &wire__refusal__descriptor);
        const struct gate_refusal *last = &records[i].last;
        char name[USER_NAME_SIZE];
        if (arena->exhausted)
            return;
        user_name_known(client->api, records[i].key.uid, name);
        refusal->uid = records[i].key.uid;
        refusal->user = arena_printf(arena, "%s", name);
        refusal->pid = last->pid;
        refusal->command = arena_printf(arena, "%.*s", (int)sizeof(last->command), last->command);
        refusal->device = device_name(arena, state, last->minor);
        refusal->last_at = wall_time(last->time_ns / 1000000);
        refusal->count = last->count;
        refusal->explanation = (char *)explanations[records[i].key.cause % COUNT_OF(explanations)];
        status->refusals[status->n_refusals++] = refusal;
    }
}

static Wire__Lease *describe_waiter(struct arena *arena, const struct state *state, const struct lease *lease)
{
    Wire__Lease *message = describe_lease(arena, state, lease);

    if (message && lease->model.index < FEW_LEASES) {
        struct wait_text obstacle = describe_wait_obstacle(&state->policy, &lease->model);
        message->obstacle = obstacle.text[0] ? arena_copy_text(arena, obstacle.text) : NULL;
    }
    return message;
}

static void describe_waiting(struct arena *arena, struct state *state, Wire__Status *status)
{
    const struct lease *lease;

    status->waiting = arena_alloc(arena, state->lease_count * sizeof(void *));
    TAILQ_FOREACH(lease, &state->leases, link) {
        if (status->waiting && lease->model.waitlist) {
            status->waiting[lease->model.index] = describe_waiter(arena, state, lease);
            status->n_waiting++;
        }
    }
}

static void describe_bookings(struct arena *arena, struct state *state, Wire__Status *status)
{
    const struct policy_lease *booking;

    status->bookings = arena_alloc(arena, state->lease_count * sizeof(void *));
    TAILQ_FOREACH(booking, &state->policy.bookings, link)
        if (status->bookings)
            status->bookings[status->n_bookings++] = describe_lease(arena, state, lease_of(booking));
}

/* A reason may name other users. */
static void describe_endings(struct arena *arena, const struct client *client, Wire__Status *status)
{
    struct ending *ending;

    status->ended = client->who->contained ? NULL : arena_alloc(arena, ENDINGS_PER_USER * sizeof(void *));
    TAILQ_FOREACH(ending, &client->state->endings, link) {
        bool shown = status->ended && status->n_ended < ENDINGS_PER_USER && ending->uid == client->who->uid;
        Wire__Ending *message = shown ? arena_new_message(arena, &wire__ending__descriptor) : NULL;

        if (!message)
            continue;
        message->lease = ending->lease_id;
        message->kind = describe_lease_kind(ending->kind);
        message->gpus = ending->gpus;
        message->ended_at = ending->ended_at;
        message->reason = ending->reason;
        message->note = ending->note[0] ? ending->note : NULL;
        status->ended[status->n_ended++] = message;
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

static void send_status(struct client *client, bool as_reply)
{
    struct state *state = client->state;
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Status status = WIRE__STATUS__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;
    bool takes_endings = as_reply && client->request.takes_endings;

    status.gpus = arena_alloc(&arena, state->policy.device_count * sizeof(void *));
    for (unsigned i = 0; status.gpus && i < state->policy.device_count; i++)
        status.gpus[status.n_gpus++] = describe_device(&arena, state, state->policy.order[i]);
    dispatch_positions(client->api->engine);
    describe_waiting(&arena, state, &status);
    describe_bookings(&arena, state, &status);
    describe_refusals(&arena, client, &status);
    describe_endings(&arena, client, &status);
    processes_describe(&arena, client, &status);
    status.warnings = arena_alloc(&arena, WARNINGS_MAX * sizeof(void *));
    warnings_list(state, add_warning, &(struct warning_list){&arena, &status});
    if (as_reply)
        exempt_describe(&arena, client, &status);
    if (as_reply && client->request.wants_counters)
        counters_describe(&arena, &client->api->engine->reporter->counters, &state->policy, &status);
    WIRE_SET(&status, enforcing, state->config.enforce);
    if (state->kfd_locked)
        WIRE_SET(&status, kfd_locked, true);
    if (client->who->contained && !arena.exhausted)
        redact_status(client, &status);
    reply.status = &status;
    client->missed_status = false;
    if (arena.exhausted)
        connection_break(client->connection, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory");
    else if (as_reply)
        client_reply(client, &reply, NULL);
    else
        connection_send_event(client->connection, &reply, NULL);
    if (takes_endings && status.n_ended && !arena.exhausted)
        endings_forget(state, client->who->uid);
    arena_free(&arena);
}

static void reply_once_health_is_read(struct client *client)
{
    if (health_check_is_over(client->api->engine, client->request.sequence))
        send_status(client, true);
}

static void reply_once_scanned(struct client *client)
{
    if (status_scan_is_over(client->api->engine, client->request.sequence) && !refusals_await_names(client) &&
        !processes_await_names(client))
        reply_once_health_is_read(client);
}

void on_status(struct client *client, const Wire__Request *request)
{
    client->request.wants_counters = request->status->counters;
    client->request.takes_endings = request->status->take_ended;
    if (request->status->follow && !client->follows_status) {
        client->follows_status = true;
        LIST_INSERT_HEAD(&client->api->followers, client, follower_link);
    }
    if (!request->status->fresh && !request->status->counters) {
        send_status(client, true);
        return;
    }
    health_check_all(client->api->engine);
    if (request->status->fresh)
        status_scan_start(client->api->engine);
    client_defer(client, request->status->fresh ? reply_once_scanned : reply_once_health_is_read);
}

static void send_to_followers(void *context)
{
    struct api *api = context;
    struct client *client;

    LIST_FOREACH(client, &api->followers, follower_link)
        if (client->missed_status && send_queue_is_empty(&client->connection->send_queue) &&
            client->request.try_reply != reply_once_scanned && client->request.try_reply != reply_once_health_is_read)
            send_status(client, false);
}

void status_catch_up(struct client *client)
{
    struct api *api = client->api;

    if (client->missed_status && !timer_is_set(&api->status_timer))
        timer_set_in(api->engine->loop, &api->status_timer, api->state->lease_count > FEW_LEASES ? FOLLOW_MS : 0,
                     send_to_followers, api);
}

void status_notify_followers(struct api *api)
{
    struct client *client;

    if (!api->state->changed)
        return;
    api->state->changed = false;
    LIST_FOREACH(client, &api->followers, follower_link) {
        client->missed_status = true;
        status_catch_up(client);
    }
}
