#include "daemon/ipc/send_queue.h"

#include "common/base/scope.h"
#include "daemon/api/status.h"

#include <linux/sockios.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
    UNREAD_BYTES_PER_USER = 16 << 20,
    /* Less than any message is charged. sock_wfree wakes us before it has taken the last byte off. */
    SOCKET_DRAINED_BYTES = 128,
    ERROR_SIZE = 2048
};

struct outgoing {
    STAILQ_ENTRY(outgoing) link;
    size_t fd_count;
    int fds[FRAME_FDS_MAX];
    size_t size, sent;
    uint8_t bytes[];
};

static void mark_broken(struct peer *peer)
{
    peer->broken = true;
    event_active(&peer->readable, EV_READ, 0);
}

static void close_fds(struct outgoing *message)
{
    while (message->fd_count)
        close(message->fds[--message->fd_count]);
}

static void discard(struct peer *peer, struct outgoing *message)
{
    close_fds(message);
    if (peer->account)
        peer->account->unread_bytes -= sizeof(*message) + message->size;
    free(message);
}

static int send_frames(struct peer *peer, struct outgoing *message)
{
    struct frame_fds fds;

    do {
        size_t left = message->size - message->sent;
        size_t piece = left < FRAME_PAYLOAD_MAX ? left : FRAME_PAYLOAD_MAX;
        fds.count = message->fd_count;
        memcpy(fds.fd, message->fds, sizeof(message->fds));
        int r = frame_send(peer->fd, message->bytes + message->sent, piece, piece < left, &fds, MSG_DONTWAIT);
        if (r < 0)
            return r;
        peer->was_sent_files |= fds.count > 0;
        close_fds(message);
        message->sent += piece;
    } while (message->sent < message->size);
    return 0;
}

static void flush(struct peer *peer)
{
    for (struct outgoing *message; !peer->broken && (message = STAILQ_FIRST(&peer->outbox));) {
        int r = send_frames(peer, message);
        if (r == -EAGAIN) {
            event_add(&peer->writable, NULL);
            return;
        }
        STAILQ_REMOVE_HEAD(&peer->outbox, link);
        discard(peer, message);
        if (r == -ETOOMANYREFS)
            peer_break(peer, WIRE__ERROR__CODE__BUSY,
                       "the daemon's user has more descriptors in flight than its LimitNOFILE= allows: try later");
        else if (r < 0)
            mark_broken(peer);
    }
}

bool outbox_has_files_in_flight(struct peer *peer)
{
    int unread = 0;

    if (peer->was_sent_files && ioctl(peer->fd, SIOCOUTQ, &unread) == 0 && unread <= SOCKET_DRAINED_BYTES)
        peer->was_sent_files = false;
    return peer->was_sent_files;
}

void outbox_on_writable(evutil_socket_t fd, short what, void *peer)
{
    (void)fd;
    (void)what;
    flush(peer);
    if (((struct peer *)peer)->missed_status)
        status_wake_followers(((struct peer *)peer)->server);
}

void outbox_clear(struct peer *peer)
{
    for (struct outgoing *message; (message = STAILQ_FIRST(&peer->outbox));) {
        STAILQ_REMOVE_HEAD(&peer->outbox, link);
        discard(peer, message);
    }
    if (peer->held_reply)
        discard(peer, peer->held_reply);
    peer->held_reply = NULL;
}

static struct outgoing *pack(struct peer *peer, const Wire__Reply *reply, struct frame_fds *fds)
{
    size_t size = wire__reply__get_packed_size(reply);
    bool over_limit = peer->account && peer->account->unread_bytes > UNREAD_BYTES_PER_USER;
    /* A client that does not read loses its connection, and keeps no descriptors of ours waiting. */
    bool lagging = !STAILQ_EMPTY(&peer->outbox) && (over_limit || (fds && fds->count && reply->serial));

    if (over_limit && size > FRAME_PAYLOAD_MAX)
        peer_break(peer, WIRE__ERROR__CODE__BUSY, "%s has left %d MiB of replies unread: read or close those",
                   peer->account->name, UNREAD_BYTES_PER_USER >> 20);
    struct outgoing *message = peer->broken || lagging ? NULL : calloc(1, sizeof(*message) + size);
    if (!message) {
        if (fds)
            frame_fds_close(fds);
        mark_broken(peer);
        return NULL;
    }
    message->size = wire__reply__pack(reply, message->bytes);
    if (fds) {
        message->fd_count = fds->count;
        memcpy(message->fds, fds->fd, fds->count * sizeof(int));
    }
    if (peer->account)
        peer->account->unread_bytes += sizeof(*message) + size;
    return message;
}

static void post(struct peer *peer, struct outgoing *message)
{
    if (!message)
        return;
    STAILQ_INSERT_TAIL(&peer->outbox, message, link);
    flush(peer);
}

static void request_answered(struct peer *peer)
{
    if (peer->try_reply)
        TAILQ_REMOVE(&peer->server->deferred_peers, peer, deferred_link);
    peer->try_reply = NULL;
    peer->serial = 0;
    peer->reply_with_lease = false;
}

void peer_send_event(struct peer *peer, Wire__Reply *event, struct frame_fds *fds)
{
    event->serial = 0;
    post(peer, pack(peer, event, fds));
}

void peer_reply(struct peer *peer, Wire__Reply *reply, struct frame_fds *fds)
{
    reply->serial = peer->serial;
    request_answered(peer);
    post(peer, pack(peer, reply, fds));
}

void peer_hold_reply(struct peer *peer, Wire__Reply *reply)
{
    if (peer->held_reply) /* an error went in its place */
        discard(peer, peer->held_reply);
    reply->serial = peer->serial;
    peer->held_reply = pack(peer, reply, NULL);
}

void peer_send_held_reply(struct peer *peer)
{
    struct outgoing *message = peer->held_reply;

    peer->held_reply = NULL;
    request_answered(peer);
    post(peer, message);
}

__attribute__((format(printf, 4, 0))) static void
send_error(struct peer *peer, void (*send)(struct peer *, Wire__Reply *, struct frame_fds *), Wire__Error__Code code,
           const char *format, va_list arguments)
{
    char text[ERROR_SIZE];
    Wire__Error error = WIRE__ERROR__INIT;
    Wire__Reply reply = WIRE__REPLY__INIT;

    (void)vsnprintf(text, sizeof(text), format, arguments);
    error.code = code;
    error.message = text;
    reply.error = &error;
    send(peer, &reply, NULL);
}

void peer_refuse(struct peer *peer, Wire__Error__Code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    send_error(peer, peer_reply, code, format, arguments);
    va_end(arguments);
}

void peer_break(struct peer *peer, Wire__Error__Code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    send_error(peer, peer_send_event, code, format, arguments);
    va_end(arguments);
    mark_broken(peer);
}

Wire__Error__Code refusal_code(enum refusal_kind kind)
{
    static const Wire__Error__Code codes[] = {
        [REFUSED_UNAVAILABLE] = WIRE__ERROR__CODE__UNAVAILABLE,
        [REFUSED_BUSY] = WIRE__ERROR__CODE__BUSY,
        [REFUSED_DENIED] = WIRE__ERROR__CODE__DENIED,
    };

    return codes[kind];
}

void peer_pass_refusal(struct peer *peer, const struct refusal *refusal)
{
    peer_refuse(peer, refusal_code(refusal->kind), "%s", refusal->text);
}

void peer_defer(struct peer *peer, void (*try_reply)(struct peer *peer))
{
    if (!peer->try_reply)
        TAILQ_INSERT_TAIL(&peer->server->deferred_peers, peer, deferred_link);
    peer->try_reply = try_reply;
}

void peers_try_deferred(struct server *server)
{
    for (struct peer *peer = TAILQ_FIRST(&server->deferred_peers), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, deferred_link);
        peer->try_reply(peer);
    }
}

struct peer *peer_awaiting(const struct server *server, uint64_t tick)
{
    struct peer *peer;

    TAILQ_FOREACH(peer, &server->peers, link)
        if (peer->serial && peer->tick == tick)
            return peer;
    return NULL;
}
