#include "daemon/api/api.h"

#include "daemon/api/identity.h"
#include "daemon/api/notify.h"
#include "daemon/api/requests.h"
#include "daemon/api/status.h"
#include "daemon/engine/core/name_service.h"

#include <assert.h>
#include <stdlib.h>

/* The last descriptors are kept for root and for the daemon's own work. */
static bool has_room(const struct client *client)
{
    enum {
        DESCRIPTORS_PER_CONNECTION = 4, /* its socket, its process, and files to send */
        DESCRIPTORS_PER_LEASE = 4,      /* a request that waits has only one */
        DESCRIPTORS_KEPT = 256
    };
    const struct state *state = client->state;
    struct connection *connection = client->connection;
    size_t waiting = state->policy.waiting_count;
    size_t descriptors = DESCRIPTORS_KEPT + DESCRIPTORS_PER_CONNECTION * client->api->ipc->connection_count + waiting +
                         DESCRIPTORS_PER_LEASE * (state->lease_count - waiting);

    if (connection->quota->connections > state->config.connections_per_user)
        connection_break(connection, WIRE__ERROR__CODE__BUSY,
                         "%s already has %u connections to the daemon (MaxConnections=): close some",
                         client->user->name, state->config.connections_per_user);
    else if (client->user->uid != 0 && descriptors > client->api->descriptor_limit)
        connection_break(connection, WIRE__ERROR__CODE__BUSY,
                         "the daemon has all the clients that its LimitNOFILE= allows: try later");
    return !connection->broken;
}

static void leave_user(struct client *client)
{
    if (!client->user)
        return;
    client->user->clients--;
    user_drop_if_unused(client->user);
}

/* This is done again when the directory has named the owner of a subordinate uid. */
static void join_user(struct client *client)
{
    struct user *user = identity_find_user(client->state, client->caller);

    if (!user || !connection_charge(client->connection, user->uid, user->name)) {
        connection_break(client->connection, WIRE__ERROR__CODE__BUSY, "the daemon is out of memory: try later");
        return;
    }
    user->clients++;
    leave_user(client);
    client->user = user;
    if (has_room(client))
        name_service_ask_about(client->api->engine, user);
}

static void on_connected(void *context, struct connection *connection)
{
    struct api *api = context;
    struct client *client = malloc(sizeof(*client));

    if (!client) {
        connection_break(connection, WIRE__ERROR__CODE__BUSY, "the daemon is out of memory: try later");
        return;
    }
    *client = (struct client){.api = api,
                              .state = api->state,
                              .connection = connection,
                              .caller = &connection->caller,
                              .who = &connection->caller.who};
    connection->client = client;
    LIST_INSERT_HEAD(&api->clients, client, link);
    join_user(client);
    if (connection->broken)
        return;
    client->awaits_lookup = user_awaits_lookup(api->state, client->user);
    if (client->awaits_lookup)
        LIST_INSERT_HEAD(&api->awaiting_lookup, client, lookup_link);
    else
        connection_resume(connection);
}

static void resume_after_lookups(struct api *api)
{
    for (struct client *client = LIST_FIRST(&api->awaiting_lookup), *next; client; client = next) {
        next = LIST_NEXT(client, lookup_link);
        if (!client->connection->broken && client->user->range_owner)
            join_user(client);
        if (client->connection->broken || user_awaits_lookup(api->state, client->user))
            continue;
        LIST_REMOVE(client, lookup_link);
        client->awaits_lookup = false;
        connection_resume(client->connection);
    }
}

static void on_request(void *client, const Wire__Request *request)
{
    request_dispatch(client, request);
}

static void on_drained(void *client)
{
    status_catch_up(client);
}

/* A process that reads is no longer stopped. This spares polling /proc, and needs nothing of the client's library. */
static void on_caught_up(void *context)
{
    const struct client *client = context;
    struct lease *lease = client->follower.lease;

    if (lease && lease->model.stopped)
        policy_client_seen(&client->state->policy, &lease->model, false);
}

static void on_disconnected(void *context)
{
    struct client *client = context;

    client_detach(client);
    client_end_request(client);
    if (client->follows_status)
        LIST_REMOVE(client, follower_link);
    if (client->awaits_lookup)
        LIST_REMOVE(client, lookup_link);
    LIST_REMOVE(client, link);
    leave_user(client);
    free(client->upload);
    free(client);
}

void api_start(struct api *api, struct engine *engine, struct ipc *ipc, uint64_t descriptor_limit)
{
    static const struct ipc_handlers handlers = {on_connected, on_request, on_drained, on_caught_up, on_disconnected};

    *api = (struct api){.state = engine->state, .engine = engine, .ipc = ipc, .descriptor_limit = descriptor_limit};
    TAILQ_INIT(&api->deferred);
    ipc_start(ipc, &handlers, api);
}

void api_close(struct api *api)
{
    assert(LIST_EMPTY(&api->clients));
    timer_stop(&api->status_timer);
}

void api_flush(struct api *api)
{
    if (name_service_take_news(api->engine))
        resume_after_lookups(api);
    for (struct client *client = TAILQ_FIRST(&api->deferred), *next; client; client = next) {
        next = TAILQ_NEXT(client, deferred_link);
        client->request.try_reply(client);
    }
    notify_changed_leases(api->state);
    status_notify_followers(api);
}
