/* Accepting a client, and reading its requests. */
#include "daemon/ipc/connection.h"

#include "common/base/scope.h"
#include "daemon/api/requests.h"
#include "daemon/engine/machine/directory.h"
#include "daemon/ipc/caller.h"
#include "daemon/ipc/closer.h"
#include "daemon/ipc/fair_queue.h"
#include "daemon/ipc/send_queue.h"
#include "daemon/state/lease.h"

#include <string.h>
#include <sys/socket.h>

enum {
    HELLO_SECONDS = 30,
    DECODER_BYTES = 64 * 1024
};

/* After this nothing can send to it. */
static void disconnect(struct peer *peer)
{
    if (peer->tenancy)
        tenancy_detach(peer);
    if (peer->follows)
        LIST_REMOVE(peer, follower_link);
    if (peer->try_reply)
        TAILQ_REMOVE(&peer->server->deferred_peers, peer, deferred_link);
    peer->follows = false;
    peer->try_reply = NULL;
    peer->serial = 0;
    turn_leave(peer);
    event_del(&peer->readable);
    event_del(&peer->writable);
    outbox_clear(peer);
}

void peer_free(struct peer *peer)
{
    struct server *server = peer->server;

    disconnect(peer);
    TAILQ_REMOVE(&server->peers, peer, link);
    server->peer_count--;
    if (peer->account) {
        peer->account->connections--;
        account_drop_if_unused(peer->account);
    }
    close_connection(server, peer->fd);
    scope_close(&peer->pidfd);
    free((void *)peer->who.groups);
    free(peer);
}

static void on_drained(evutil_socket_t fd, short what, void *peer)
{
    (void)fd;
    (void)what;
    if (!outbox_has_files_in_flight(peer))
        peer_free(peer);
}

/* Closing our end recalls no descriptor, so the connection counts for its user until they are read or dropped. */
static void peer_end(struct peer *peer)
{
    if (!outbox_has_files_in_flight(peer)) {
        peer_free(peer);
        return;
    }
    disconnect(peer);
    shutdown(peer->fd, SHUT_RDWR);
    event_assign(&peer->writable, peer->server->events, peer->fd, EV_WRITE | EV_ET | EV_PERSIST, on_drained, peer);
    if (event_add(&peer->writable, NULL) < 0)
        peer_free(peer);
}

static void take_request(struct peer *peer, const uint8_t *bytes, size_t size)
{
    struct arena arena = ARENA(DECODER_BYTES);
    const Wire__Request *request = arena_unpack(&arena, &wire__request__descriptor, bytes, size);

    if (!request || request->serial == 0) {
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "the message is no gpuvalet request");
    } else if (peer->serial) {
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "a request came before the last one's reply: wait for each");
    } else {
        peer->serial = request->serial;
        peer->tick = ++peer->server->tick;
        request_dispatch(peer, request);
    }
    arena_free(&arena);
}

static void read_request(struct peer *peer)
{
    uint8_t bytes[FRAME_REQUEST_MAX];
    struct frame_fds fds;
    bool more = false;

    if (!peer->kernel_refuses_fds && frame_next_has_fds(peer->fd)) {
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "a request carries no descriptors");
        return;
    }
    ssize_t size = frame_receive(peer->fd, bytes, sizeof(bytes), &more, &fds, MSG_DONTWAIT);
    frame_fds_close(&fds);
    if (size == -EAGAIN)
        return;
    if (size == -EMSGSIZE || more)
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "a request may be %d bytes at most", FRAME_REQUEST_MAX);
    else if (size == -EBADMSG)
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "the message has unknown flags");
    else if (size < 0)
        peer->broken = true;
    else
        take_request(peer, bytes, (size_t)size);
}

void peer_serve(struct peer *peer)
{
    struct server *server = peer->server;

    server_wake(server);
    if (!peer->broken)
        read_request(peer);
    if (peer->broken)
        peer_end(peer);
    server_settle(server);
}

void peer_watch(struct peer *peer)
{
    peer->unwatched = false;
    event_add(&peer->readable, peer->greeted ? NULL : &(struct timeval){.tv_sec = HELLO_SECONDS});
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;

    (void)fd;
    if (!peer->broken && !(what & EV_READ))
        peer_break(peer, WIRE__ERROR__CODE__INVALID, "no Hello came within %d seconds", HELLO_SECONDS);
    if (peer->broken)
        peer_serve(peer);
    else
        turn_join(peer);
}

/* The last descriptors are kept for root and for the daemon's own work. */
static bool has_room(struct peer *peer)
{
    enum {
        DESCRIPTORS_PER_PEER = 4,  /* its socket, its process, and files to send */
        DESCRIPTORS_PER_LEASE = 4, /* a request that waits has only one */
        DESCRIPTORS_KEPT = 256
    };
    const struct server *server = peer->server;
    size_t waiting = server->policy.waiting_count;
    size_t descriptors = DESCRIPTORS_KEPT + DESCRIPTORS_PER_PEER * server->peer_count + waiting +
                         DESCRIPTORS_PER_LEASE * (server->tenancy_count - waiting);

    if (++peer->account->connections > server->config.connections_per_user)
        peer_break(peer, WIRE__ERROR__CODE__BUSY,
                   "%s already has %u connections to the daemon (MaxConnections=): close some", peer->account->name,
                   server->config.connections_per_user);
    else if (peer->account->uid != 0 && descriptors > server->descriptor_limit)
        peer_break(peer, WIRE__ERROR__CODE__BUSY,
                   "the daemon has all the clients that its LimitNOFILE= allows: try later");
    return !peer->broken;
}

/* The directory has named the owner of its subordinate uid. */
static void move_to_owner(struct peer *peer)
{
    struct account *owner = identity_account(peer);

    if (!owner) {
        peer_break(peer, WIRE__ERROR__CODE__BUSY, "the daemon is out of memory: try later");
        return;
    }
    peer->account->connections--;
    peer->account = owner;
    if (has_room(peer))
        lookup_account(owner);
}

void peers_resume(struct server *server)
{
    struct peer *peer;

    TAILQ_FOREACH(peer, &server->peers, link) {
        if (peer->awaits_lookup && !peer->broken && peer->account->range_owner)
            move_to_owner(peer);
        if (!peer->awaits_lookup || peer->broken || lookup_is_awaited(server, peer->account))
            continue;
        peer->awaits_lookup = false;
        peer_watch(peer);
    }
}

static bool kernel_refuses_fds(int fd)
{
    int passes = 1;
    socklen_t size = sizeof(passes);

    return getsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &passes, &size) == 0 && !passes;
}

void peer_accept(struct server *server, int fd)
{
    struct peer *peer = calloc(1, sizeof(*peer));

    if (!peer) {
        close_connection(server, fd);
        return;
    }
    *peer = (struct peer){.server = server, .fd = fd, .pidfd = -1, .kernel_refuses_fds = kernel_refuses_fds(fd)};
    STAILQ_INIT(&peer->outbox);
    TAILQ_INSERT_TAIL(&server->peers, peer, link);
    event_assign(&peer->readable, server->events, fd, EV_READ | EV_PERSIST, on_readable, peer);
    event_assign(&peer->writable, server->events, fd, EV_WRITE, outbox_on_writable, peer);
    server->peer_count++;
    int r = identity_read(peer);
    peer->account = r < 0 ? NULL : identity_account(peer);
    if (r == -ESRCH || r == -EINVAL)
        peer_break(peer, WIRE__ERROR__CODE__DENIED,
                   "the process that opened this connection has exited: connect again");
    else if (!peer->account)
        peer_break(peer, WIRE__ERROR__CODE__BUSY, "the daemon cannot tell who connected: %s. Try later",
                   strerror(r < 0 ? -r : ENOMEM));
    if (!peer->account || !has_room(peer)) {
        peer_free(peer);
        return;
    }
    server_wake(server);
    lookup_account(peer->account);
    peer->awaits_lookup = lookup_is_awaited(server, peer->account);
    if (!peer->awaits_lookup)
        peer_watch(peer);
}
