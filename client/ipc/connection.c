#include "client/ipc/connection.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    ATTEMPTS = 5 /* each is lost only if a daemon exits during it */
};

void reply_free(struct reply *reply)
{
    arena_free(&reply->arena);
    frame_fds_close(&reply->fds);
    reply->message = NULL;
}

const char *connection_default_path(void)
{
    const char *path = secure_getenv("GPUVALET_SOCKET");

    return path && *path ? path : WIRE_DEFAULT_SOCKET;
}

static int fail_silent(void)
{
    return client_fail(-ETIMEDOUT, "gpuvaletd did not answer in time; see `systemctl status gpuvalet`");
}

static int fail_connect(int error, const char *path)
{
    if (error == -EAGAIN)
        return fail_silent();
    if (error == -ENOENT || error == -ECONNREFUSED)
        return client_fail(-ECONNREFUSED,
                           "gpuvaletd is not running (nothing listens at %s); start it with "
                           "`sudo systemctl enable --now gpuvalet`",
                           path);
    return client_fail(error, "cannot connect to gpuvaletd at %s: %m; check that path and its permissions", path);
}

static int set_timeout(int socket, int option, int milliseconds)
{
    /* All zeros would mean no limit. */
    struct timeval timeout = {.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000 + 1};

    return setsockopt(socket, SOL_SOCKET, option, &timeout, sizeof(timeout));
}

static int connect_until(int socket, int frame_timeout_ms, const struct sockaddr_un *address, uint64_t deadline)
{
    /* The first limit bounds the wait for a long message's later frames, the second the wait in a full backlog. */
    if (set_timeout(socket, SO_RCVTIMEO, frame_timeout_ms ? frame_timeout_ms : ANSWER_TIMEOUT_MS) < 0)
        return -errno;
    for (;;) {
        if (deadline != DEADLINE_NEVER && set_timeout(socket, SO_SNDTIMEO, deadline_left(deadline)) < 0)
            return -errno;
        if (connect(socket, (const struct sockaddr *)address, sizeof(*address)) == 0)
            return 0;
        if (errno != EINTR)
            return -errno;
    }
}

int connection_connect(struct connection *connection, const char *path, uint64_t deadline)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    assert(connection->socket < 0);
    connection->serial = 0;
    if (!path)
        path = connection_default_path();
    if (strlen(path) >= sizeof(address.sun_path))
        return fail_connect(-ENAMETOOLONG, path);
    memcpy(address.sun_path, path, strlen(path) + 1);

    connection->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection->socket < 0)
        return client_fail(-errno, "cannot make a socket: %m");
    int r = connect_until(connection->socket, connection->frame_timeout_ms, &address, deadline);
    if (r < 0) {
        connection_close(connection);
        return fail_connect(r, path);
    }
    return 0;
}

void connection_close(struct connection *connection)
{
    if (connection->socket >= 0)
        close(connection->socket);
    connection->socket = -1;
}

int connection_send(struct connection *connection, Wire__Request *request)
{
    connection->serial = connection->serial % UINT32_MAX + 1;
    request->serial = connection->serial;

    size_t size = wire__request__get_packed_size(request);
    if (size > FRAME_REQUEST_MAX)
        return client_fail(-EINVAL, "the request has %zu bytes and at most %d fit; shorten its text or its GPU list",
                           size, FRAME_REQUEST_MAX);
    int r = message_send(connection->socket, &request->base, NULL);
    /* A daemon that has hung up may have sent the reason first, so the next receive reports this failure. */
    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        return client_fail(r, "cannot send to gpuvaletd: %m");
    return 0;
}

int connection_send_hello(struct connection *connection)
{
    static char software[] = "libgpuvalet " GPUVALET_VERSION;
    Wire__Hello hello = WIRE__HELLO__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    hello.version = WIRE_VERSION;
    hello.software = software;
    request.body_case = WIRE__REQUEST__BODY_HELLO;
    request.hello = &hello;
    return connection_send(connection, &request);
}

static int await_readable(int socket, uint64_t deadline)
{
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    int ready;

    while ((ready = poll(&watched, 1, deadline_left(deadline))) < 0)
        if (errno != EINTR)
            return client_fail(-errno, "cannot wait for gpuvaletd: %m");
    if (ready > 0)
        return 0;
    return deadline == DEADLINE_NOW ? -EAGAIN : fail_silent();
}

static int read_reply(int socket, struct reply *reply)
{
    void *message = NULL;

    reply->arena = ARENA(REPLY_BYTES_MAX);
    int r = message_receive(socket, &wire__reply__descriptor, &reply->arena, &message, &reply->fds, MSG_DONTWAIT);
    reply->message = message;
    return r;
}

int connection_receive(struct connection *connection, uint64_t deadline, struct reply *reply)
{
    reply_free(reply);
    int r = await_readable(connection->socket, deadline);
    if (r < 0)
        return r;

    r = read_reply(connection->socket, reply);
    /* When the daemon closes with our request unread, the kernel reports ECONNRESET before the daemon's last message.
     */
    if (r == -ECONNRESET)
        r = read_reply(connection->socket, reply);
    if (r == -ECONNRESET)
        return client_fail(r, "gpuvaletd closed the connection; try again, or see `journalctl -u gpuvalet`");
    if (r == -EAGAIN)
        return fail_silent();
    if (r < 0)
        return client_fail(r, "cannot read gpuvaletd's answer: %m");
    return 0;
}

static int await_reply(struct connection *connection, uint64_t deadline, struct reply *reply)
{
    for (;;) {
        int r = connection_receive(connection, deadline, reply);
        if (r < 0)
            return r;
        if (reply->message->error)
            return client_refused(reply->message->error);
        if (reply->message->serial == connection->serial)
            return 0;
    }
}

int connection_call(struct connection *connection, Wire__Request *request, uint64_t deadline, struct reply *reply)
{
    int r = connection_send(connection, request);

    return r < 0 ? r : await_reply(connection, deadline, reply);
}

static int handshake(struct connection *connection, const char *path, uint64_t deadline)
{
    struct reply reply = REPLY_INIT;

    int r = connection_connect(connection, path, deadline);
    if (r == 0)
        r = connection_send_hello(connection);
    if (r == 0)
        r = await_reply(connection, deadline, &reply);
    if (r == 0 && !reply.message->hello)
        r = client_fail(-EPROTO, "what listens at the socket is not gpuvaletd; check GPUVALET_SOCKET");
    reply_free(&reply);
    return r;
}

/* A daemon that cannot start leaves its reason in a file beside the socket, which says more than `error` does. */
static int explain_absence(int error, const char *socket_path)
{
    char path[PATH_MAX];
    char failure[ERROR_TEXT_SIZE];

    (void)snprintf(path, sizeof(path), "%s" WIRE_FAILURE_SUFFIX, socket_path);
    FILE *file = fopen(path, "re");
    if (file && fgets(failure, sizeof(failure), file))
        error = client_fail(-ECONNREFUSED, "gpuvaletd cannot start: %.*s", (int)strcspn(failure, "\n"), failure);
    if (file)
        (void)fclose(file);
    return error;
}

/* A daemon that exits may have carried out the request without answering. These requests are safe to send again. */
static bool prepare_repeat(Wire__Request *request)
{
    if (request->body_case == WIRE__REQUEST__BODY_ACQUIRE && request->acquire->has_token) {
        request->acquire->has_repeated = request->acquire->repeated = true;
        return true;
    }
    return request->body_case == WIRE__REQUEST__BODY_STATUS || request->body_case == WIRE__REQUEST__BODY_JOBS ||
           (request->body_case == WIRE__REQUEST__BODY_RELEASE && request->release->key);
}

int connection_open(struct connection *connection, const char *path, Wire__Request *request, uint64_t deadline,
                    struct reply *reply)
{
    uint64_t handshake_deadline = deadline == DEADLINE_NEVER ? deadline_after(ANSWER_TIMEOUT_MS) : deadline;

    /* A daemon that is restarting drops what it has accepted, and its successor takes the next attempt. */
    for (int attempt = 1;; attempt++) {
        int r = handshake(connection, path, handshake_deadline);
        bool sent = r == 0;

        if (sent && (r = connection_call(connection, request, deadline, reply)) == 0)
            return 0;
        connection_close(connection);
        if (r == -ECONNRESET && attempt < ATTEMPTS && (!sent || prepare_repeat(request)))
            continue;
        if (!sent && (r == -ECONNREFUSED || r == -ECONNRESET || r == -ETIMEDOUT))
            return explain_absence(r, path ? path : connection_default_path());
        return r;
    }
}

int connection_ask(const char *path, Wire__Request *request, uint64_t deadline, struct reply *reply)
{
    struct connection connection = CONNECTION_INIT;
    int r = connection_open(&connection, path, request, deadline, reply);

    connection_close(&connection);
    return r;
}
