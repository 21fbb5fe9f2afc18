#include "daemon/ipc/connection.h"

#include "daemon/loop/log.h"
#include "proto/arena.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HELLO_SECONDS = 30,
    DECODER_BYTES = 64 * 1024,
    UNREAD_BYTES_PER_USER = 16 << 20,
    ERROR_SIZE = 2048
};

/* --- Sending --- */

static void mark_broken(struct connection *connection)
{
    connection->broken = true;
    event_active(&connection->readable, EV_READ, 0);
}

static void flush(struct connection *connection)
{
    int r = connection->broken ? 0 : send_queue_flush(&connection->send_queue, connection->fd);

    if (r == -EAGAIN)
        event_add(&connection->writable, NULL);
    else if (r == -ETOOMANYREFS)
        connection_break(connection, WIRE__ERROR__CODE__BUSY,
                         "the daemon's user has more descriptors in flight than its LimitNOFILE= allows: try later");
    else if (r < 0)
        mark_broken(connection);
}

/* A client that does not read loses its connection, and keeps no descriptors of ours waiting. */
static struct outgoing *pack(struct connection *connection, const Wire__Reply *reply, struct frame_fds *fds)
{
    bool over_limit = connection->quota && connection->quota->unread_bytes > UNREAD_BYTES_PER_USER;
    bool lagging =
        !send_queue_is_empty(&connection->send_queue) && (over_limit || (fds && fds->count && reply->serial));

    if (over_limit && wire__reply__get_packed_size(reply) > FRAME_PAYLOAD_MAX)
        connection_break(connection, WIRE__ERROR__CODE__BUSY,
                         "%s has left %d MiB of replies unread: read or close those", connection->user_name,
                         UNREAD_BYTES_PER_USER >> 20);

    struct outgoing *message = connection->broken || lagging ? NULL : outgoing_new(reply, fds, connection->quota);
    if (!message && fds)
        frame_fds_close(fds);
    if (!message)
        mark_broken(connection);
    return message;
}

static void post(struct connection *connection, struct outgoing *message)
{
    if (!message)
        return;
    send_queue_push(&connection->send_queue, message);
    flush(connection);
}

void connection_send_event(struct connection *connection, Wire__Reply *event, struct frame_fds *fds)
{
    event->serial = 0;
    post(connection, pack(connection, event, fds));
}

void connection_reply(struct connection *connection, Wire__Reply *reply, struct frame_fds *fds)
{
    reply->serial = connection->serial;
    connection->serial = 0;
    post(connection, pack(connection, reply, fds));
}

void connection_hold_reply(struct connection *connection, Wire__Reply *reply)
{
    outgoing_free(connection->held_reply); /* an error went in its place */
    reply->serial = connection->serial;
    connection->held_reply = pack(connection, reply, NULL);
}

void connection_send_held_reply(struct connection *connection)
{
    struct outgoing *message = connection->held_reply;

    connection->held_reply = NULL;
    connection->serial = 0;
    post(connection, message);
}

void connection_break(struct connection *connection, Wire__Error__Code code, const char *format, ...)
{
    char text[ERROR_SIZE];
    Wire__Error error = WIRE__ERROR__INIT;
    Wire__Reply event = WIRE__REPLY__INIT;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_debug("dropping the connection of pid %d: %s", connection->caller.pid, text);
    error.code = code;
    error.message = text;
    event.error = &error;
    connection_send_event(connection, &event, NULL);
    mark_broken(connection);
}

static void send_more(void *context)
{
    struct connection *connection = context;

    flush(connection);
    connection->ipc->handlers->drained(connection->client);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd;
    (void)what;
    loop_call(connection->ipc->loop, send_more, connection);
}

static void check_reader(void *context)
{
    struct connection *connection = context;

    if (!send_queue_has_been_read(&connection->send_queue, connection->fd))
        return;
    event_del(&connection->read_by_client);
    connection->ipc->handlers->caught_up(connection->client);
}

static void on_read_by_client(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd;
    (void)what;
    loop_call(connection->ipc->loop, check_reader, connection);
}

/* The kernel wakes an edge-triggered writer whenever the peer takes a message. */
void connection_await_reader(struct connection *connection)
{
    if (connection->broken || event_pending(&connection->read_by_client, EV_WRITE, NULL))
        return;
    if (event_add(&connection->read_by_client, NULL) < 0)
        connection_break(connection, WIRE__ERROR__CODE__BUSY, "the daemon is short of memory: try again");
    else
        event_active(&connection->read_by_client, EV_WRITE, 0);
}

/* --- Closing --- */

/* After this nothing can send to the connection. */
static void disconnect(struct connection *connection)
{
    if (connection->client)
        connection->ipc->handlers->disconnected(connection->client);
    connection->client = NULL;
    fair_queue_remove(&connection->ipc->fair_queue, &connection->turn);
    event_del(&connection->readable);
    event_del(&connection->writable);
    event_del(&connection->read_by_client);
    send_queue_clear(&connection->send_queue);
    outgoing_free(connection->held_reply);
    connection->held_reply = NULL;
}

static void connection_free(struct connection *connection)
{
    struct ipc *ipc = connection->ipc;

    disconnect(connection);
    LIST_REMOVE(connection, link);
    ipc->connection_count--;
    user_quota_unref(connection->quota);
    closer_close(&ipc->closer, connection->fd);
    caller_free(&connection->caller);
    free(connection);
}

static void free_once_drained(void *context)
{
    struct connection *connection = context;

    if (!send_queue_has_fds_in_flight(&connection->send_queue, connection->fd))
        connection_free(connection);
}

static void on_drained(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd;
    (void)what;
    loop_call(connection->ipc->loop, free_once_drained, connection);
}

/* Closing our end recalls no descriptor, so the connection counts for its user until they are read or dropped. */
static void drop(struct connection *connection)
{
    if (!send_queue_has_fds_in_flight(&connection->send_queue, connection->fd)) {
        connection_free(connection);
        return;
    }
    disconnect(connection);
    shutdown(connection->fd, SHUT_RDWR);
    event_assign(&connection->writable, connection->ipc->loop->events, connection->fd, EV_WRITE | EV_ET | EV_PERSIST,
                 on_drained, connection);
    if (event_add(&connection->writable, NULL) < 0)
        connection_free(connection);
}

/* --- Reading --- */

static void take_request(struct connection *connection, const uint8_t *bytes, size_t size)
{
    struct arena arena = ARENA(DECODER_BYTES);
    const Wire__Request *request = arena_unpack(&arena, &wire__request__descriptor, bytes, size);

    if (!request || request->serial == 0) {
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "the message is no gpuvalet request");
    } else if (connection->serial) {
        connection_break(connection, WIRE__ERROR__CODE__INVALID,
                         "a request came before the last one's reply: wait for each");
    } else if (connection->greeted == (request->body_case == WIRE__REQUEST__BODY_HELLO)) {
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "a connection starts with Hello, and has only one");
    } else {
        connection->serial = request->serial;
        connection->ipc->handlers->request(connection->client, request);
    }
    arena_free(&arena);
}

static void read_request(struct connection *connection)
{
    uint8_t bytes[FRAME_REQUEST_MAX];
    struct frame_fds fds;
    bool more = false;

    if (!connection->kernel_refuses_fds && frame_next_has_fds(connection->fd)) {
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "a request carries no descriptors");
        return;
    }

    ssize_t size = frame_receive(connection->fd, bytes, sizeof(bytes), &more, &fds, MSG_DONTWAIT);
    frame_fds_close(&fds);
    if (size == -EAGAIN)
        return;
    if (size == -EMSGSIZE || more)
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "a request may be %d bytes at most",
                         FRAME_REQUEST_MAX);
    else if (size == -EBADMSG)
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "the message has unknown flags");
    else if (size < 0)
        connection->broken = true;
    else
        take_request(connection, bytes, (size_t)size);
}

static void serve(void *context)
{
    struct connection *connection = context;

    if (!connection->broken)
        read_request(connection);
    if (connection->broken)
        drop(connection);
    /* One edge may have stood for several messages, or for a message and the hang-up. */
    else if (poll(&(struct pollfd){.fd = connection->fd, .events = POLLIN}, 1, 0) != 0)
        fair_queue_push(&connection->ipc->fair_queue, &connection->turn, connection->quota);
}

void connection_resume(struct connection *connection)
{
    event_add(&connection->readable, connection->greeted ? NULL : &(struct timeval){.tv_sec = HELLO_SECONDS});
}

void connection_greet(struct connection *connection)
{
    connection->greeted = true;
    event_remove_timer(&connection->readable);
}

static void on_next_request(void *context)
{
    struct ipc *ipc = context;
    struct connection *connection = (struct connection *)fair_queue_pop(&ipc->fair_queue);

    if (!connection)
        return;
    serve(connection);
    /* By a timeout, so that the loop polls for other users between two requests. */
    if (!TAILQ_EMPTY(&ipc->fair_queue.users))
        event_add(&ipc->next_request.event, &(struct timeval){0});
}

/* A readable connection only joins the fair queue. That changes nothing else, so it is not run as an event. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    struct ipc *ipc = connection->ipc;

    (void)fd;
    if (!connection->broken && !(what & EV_READ) && !connection->turn.quota)
        connection_break(connection, WIRE__ERROR__CODE__INVALID, "no Hello came within %d seconds", HELLO_SECONDS);
    if (connection->broken) {
        loop_call(ipc->loop, serve, connection);
    } else if (!connection->turn.quota) {
        fair_queue_push(&ipc->fair_queue, &connection->turn, connection->quota);
        event_active(&ipc->next_request.event, EV_TIMEOUT, 0);
    }
}

/* --- Accepting --- */

bool connection_charge(struct connection *connection, uid_t uid, const char *user_name)
{
    struct user_quota *quota = user_quota_ref(&connection->ipc->quotas, uid);

    assert(send_queue_is_empty(&connection->send_queue) && !connection->turn.quota);
    if (!quota)
        return false;
    user_quota_unref(connection->quota);
    connection->quota = quota;
    connection->user_name = user_name;
    return true;
}

static bool kernel_refuses_fds(int fd)
{
    int passes = 1;
    socklen_t size = sizeof(passes);

    return getsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &passes, &size) == 0 && !passes;
}

static void on_accept(void *context, int fd)
{
    struct ipc *ipc = context;
    /* One that has hung up can have sent only its Hello, and to find out who it was is most of a flood's cost. */
    bool has_hung_up = poll(&(struct pollfd){.fd = fd}, 1, 0) == 1;
    struct connection *connection = has_hung_up ? NULL : calloc(1, sizeof(*connection));

    if (!connection) {
        closer_close(&ipc->closer, fd);
        return;
    }
    *connection = (struct connection){.ipc = ipc, .fd = fd, .kernel_refuses_fds = kernel_refuses_fds(fd)};
    send_queue_init(&connection->send_queue);
    /* Edge-triggered, or each poll would take time for every connection that waits for its turn. libevent wants all
     * watches of a descriptor alike. */
    event_assign(&connection->readable, ipc->loop->events, fd, EV_READ | EV_ET | EV_PERSIST, on_readable, connection);
    event_assign(&connection->writable, ipc->loop->events, fd, EV_WRITE | EV_ET, on_writable, connection);
    event_assign(&connection->read_by_client, ipc->loop->events, fd, EV_WRITE | EV_ET | EV_PERSIST, on_read_by_client,
                 connection);
    LIST_INSERT_HEAD(&ipc->connections, connection, link);
    ipc->connection_count++;

    int r = caller_read(fd, &connection->caller);
    if (r == -ESRCH || r == -EINVAL)
        connection_break(connection, WIRE__ERROR__CODE__DENIED,
                         "the process that opened this connection has exited: connect again");
    else if (r < 0)
        connection_break(connection, WIRE__ERROR__CODE__BUSY, "the daemon cannot tell who connected: %s. Try later",
                         strerror(-r));
    else
        ipc->handlers->connected(ipc->context, connection);
    if (connection->broken)
        connection_free(connection);
}

void ipc_init(struct ipc *ipc, struct loop *loop, const int *cgroup)
{
    ipc->loop = ipc->closer.loop = loop;
    ipc->closer.cgroup = cgroup;
    fair_queue_init(&ipc->fair_queue);
}

void ipc_start(struct ipc *ipc, const struct ipc_handlers *handlers, void *context)
{
    ipc->handlers = handlers;
    ipc->context = context;
    loop_source_assign(ipc->loop, &ipc->next_request, -1, 0, on_next_request, ipc);
    listener_start(&ipc->listener, on_accept, ipc);
}

void ipc_close(struct ipc *ipc)
{
    while (!LIST_EMPTY(&ipc->connections))
        connection_free(LIST_FIRST(&ipc->connections));
    loop_source_stop(&ipc->next_request);
    listener_close(&ipc->listener);
    closer_flush(&ipc->closer);
}
