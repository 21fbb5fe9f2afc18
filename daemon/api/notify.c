#include "daemon/api/notify.h"

#include "common/base/hash.h"
#include "common/base/scope.h"
#include "daemon/report/describe.h"
#include "daemon/state/records.h"
#include "daemon/store/protobuf.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

void client_attach(struct client *client, struct lease *lease)
{
    assert(!client->follower.lease);
    client->follower.lease = lease;
    client->has_had_lease = client->request.wants_lease = true;
    LIST_INSERT_HEAD(&lease->followers, &client->follower, link);
    lease_changed(client->state, lease);
}

void client_detach(struct client *client)
{
    struct lease *lease = client->follower.lease;

    if (!lease)
        return;
    LIST_REMOVE(&client->follower, link);
    client->follower.lease = NULL;
    if (LIST_EMPTY(&lease->followers) && lease->model.state < LEASE_ACTIVE && !client->api->engine->loop->stopping)
        policy_end(&client->state->policy, &lease->model, END_RELEASED, "its client gave up waiting");
}

/* Of what a client acts on; most saves change none of it. */
static uint64_t digest(const struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    const uint64_t parts[] = {MIN(model->state, LEASE_ENDING), model->position, model->expires_at,
                              lease->power.level[0] != 0};

    return hash_bytes(parts, sizeof(parts));
}

static void send_lease(struct client *client, struct lease *lease, Wire__Lease *description)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    bool with_socket = lease->worker_socket >= 0 && lease->model.state == LEASE_ACTIVE && !lease->restarting_worker;
    struct frame_fds fds;

    fds.count = 0;
    if (with_socket)
        fds.fd[fds.count++] = fd_take(&lease->worker_socket);
    reply.n_leases = 1;
    reply.leases = &description;
    if (client->request.wants_lease)
        client_reply(client, &reply, &fds);
    else
        connection_send_event(client->connection, &reply, &fds);
    if (lease->model.stopped)
        connection_await_reader(client->connection);
    if (with_socket)
        record_lease(client->state, lease);
}

void notify_lease_clients(struct lease *lease)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Lease *description = NULL;
    struct lease_follower *follower;

    if (LIST_EMPTY(&lease->followers))
        return;

    uint64_t now = digest(lease);
    LIST_FOREACH(follower, &lease->followers, link) {
        struct client *client = (struct client *)follower;

        if (!lease->notice_count && lease->notified_digest == now && !client->request.wants_lease)
            continue;
        if (!description)
            description = describe_own_lease(&arena, client->state, lease);
        if (arena.exhausted)
            connection_break(client->connection, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory");
        else
            send_lease(client, lease, description);
    }
    arena_free(&arena);
    lease->notified_digest = now;
    while (lease->notice_count)
        free(lease->notices[--lease->notice_count]);
}

void notify_changed_leases(struct state *state)
{
    for (struct lease *lease; (lease = TAILQ_FIRST(&state->changed_leases));) {
        TAILQ_REMOVE(&state->changed_leases, lease, changed_link);
        lease->changed = false;
        notify_lease_clients(lease);
    }
}
