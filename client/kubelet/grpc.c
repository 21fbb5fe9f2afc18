#include "client/kubelet/grpc.h"

#include "client/output/output.h"
#include "common/base/scope.h"
#include "proto/arena.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <nghttp2/nghttp2.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/un.h>

enum {
    PREFIX_SIZE = 5, /* before each message: whether it is compressed, and its length */
    MESSAGE_MAX = 1 << 20,
    DECODED_MAX = 8 << 20,
    UNSENT_MAX = 1 << 20, /* for a call, and for a connection */
    REQUEST_SECONDS = 10,
    CALLS_MAX = 128, /* on a connection; a client holds back any more */
    CONNECTIONS_MAX = 32
};

struct grpc_call {
    LIST_ENTRY(grpc_call) link;
    struct connection *connection;
    int32_t stream;
    const struct grpc_method *method;
    struct evbuffer *request, *replies;
    struct event *deadline; /* pending until the request is whole or refused */
    char *topic;
    bool answering, finished;
    enum grpc_status status;
    char *message; /* with the status, percent-encoded */
};

struct connection {
    LIST_ENTRY(connection) link;
    struct service *service;
    struct bufferevent *socket;
    nghttp2_session *session;
    LIST_HEAD(, grpc_call) calls;
};

struct service {
    LIST_ENTRY(service) link;
    struct grpc_server *server;
    const struct grpc_method *methods;
    struct sockaddr_un address;
    struct evconnlistener *listener;
};

struct grpc_server {
    struct event_base *events;
    void *context;
    LIST_HEAD(, service) services;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
};

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

static ssize_t give_replies(nghttp2_session *session, int32_t stream, uint8_t *bytes, size_t room, uint32_t *flags,
                            nghttp2_data_source *source, void *connection)
{
    struct grpc_call *call = source->ptr;
    int size = evbuffer_remove(call->replies, bytes, room);

    (void)connection;
    if (!call->finished || evbuffer_get_length(call->replies) > 0)
        return size > 0 ? size : NGHTTP2_ERR_DEFERRED;

    nghttp2_nv trailers[] = {header("grpc-status", format("%d", call->status)), header("grpc-message", call->message)};
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(session, stream, trailers, COUNT_OF(trailers)) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                                                     : size;
}

/* The sending is left to the event loop, because it frees calls and nghttp2 forbids it inside its callbacks. */
static void answer(struct grpc_call *call)
{
    struct connection *connection = call->connection;
    nghttp2_nv headers[] = {header(":status", "200"), header("content-type", "application/grpc")};
    nghttp2_data_provider body = {.source.ptr = call, .read_callback = give_replies};

    if (call->answering)
        nghttp2_session_resume_data(connection->session, call->stream);
    else
        nghttp2_submit_response(connection->session, call->stream, headers, COUNT_OF(headers), &body);
    call->answering = true;
    bufferevent_trigger(connection->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

static char *percent_encoded(const char *text)
{
    char *encoded = must(calloc(strlen(text) + 1, 3));
    char *end = encoded;

    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        end += sprintf(end, *byte < ' ' || *byte > '~' || *byte == '%' ? "%%%02X" : "%c", *byte);
    return encoded;
}

void grpc_fail(struct grpc_call *call, enum grpc_status status, const char *message)
{
    if (call->finished)
        return;
    event_del(call->deadline);
    call->finished = true;
    call->status = status;
    call->message = percent_encoded(message);
    answer(call);
}

static void send_message(struct grpc_call *call, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint32_t length = htonl((uint32_t)size);

    if (evbuffer_get_length(call->replies) > UNSENT_MAX) {
        grpc_fail(call, GRPC_RESOURCE_EXHAUSTED, "over 1 MiB of replies is unread; call again");
        return;
    }
    AUTO_FREE uint8_t *bytes = must(calloc(1, PREFIX_SIZE + size));
    memcpy(bytes + 1, &length, sizeof(length));
    protobuf_c_message_pack(message, bytes + PREFIX_SIZE);
    must(evbuffer_add(call->replies, bytes, PREFIX_SIZE + size) < 0 ? NULL : bytes);
    answer(call);
}

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *reply)
{
    send_message(call, reply);
    grpc_fail(call, GRPC_OK, "");
}

void grpc_wait(struct grpc_call *call, const char *topic)
{
    call->topic = must(strdup(topic));
}

static bool waits_on(const struct grpc_call *call, const char *topic)
{
    return !call->finished && call->topic && strcmp(call->topic, topic) == 0;
}

size_t grpc_send_all(struct grpc_server *server, const char *topic, const ProtobufCMessage *message)
{
    struct connection *connection;
    struct grpc_call *call;
    size_t count = 0;

    LIST_FOREACH(connection, &server->connections, link)
        LIST_FOREACH(call, &connection->calls, link)
            if (waits_on(call, topic)) {
                send_message(call, message);
                count++;
            }
    return count;
}

void grpc_finish_all(struct grpc_server *server, const char *topic, enum grpc_status status, const char *message)
{
    struct connection *connection;
    struct grpc_call *call;

    LIST_FOREACH(connection, &server->connections, link)
        LIST_FOREACH(call, &connection->calls, link)
            if (waits_on(call, topic))
                grpc_fail(call, status, message);
}

static const void *unpack_request(struct grpc_call *call, struct arena *arena)
{
    size_t size = evbuffer_get_length(call->request);
    uint32_t length;

    if (size < PREFIX_SIZE)
        return NULL;
    const uint8_t *bytes = must(evbuffer_pullup(call->request, -1));
    memcpy(&length, bytes + 1, sizeof(length));
    if (bytes[0] != 0 || ntohl(length) != size - PREFIX_SIZE)
        return NULL;
    return arena_unpack(arena, call->method->request, bytes + PREFIX_SIZE, size - PREFIX_SIZE);
}

static void dispatch(struct grpc_call *call)
{
    struct arena arena = ARENA(DECODED_MAX);
    const void *request = call->method ? unpack_request(call, &arena) : NULL;

    event_del(call->deadline);
    if (!call->method)
        grpc_fail(call, GRPC_UNIMPLEMENTED, "gpuvalet-kubelet has no such method on this socket");
    else if (!request)
        grpc_fail(call, GRPC_INVALID_ARGUMENT, "the request is not one uncompressed message of this method's type");
    else
        call->method->handle(call, request, call->connection->service->server->context);
    evbuffer_drain(call->request, evbuffer_get_length(call->request));
    arena_free(&arena);
}

static void on_deadline(evutil_socket_t fd, short what, void *call)
{
    (void)fd, (void)what;
    grpc_fail(call, GRPC_DEADLINE_EXCEEDED, format("the request did not arrive whole in %d s", REQUEST_SECONDS));
}

static struct grpc_call *call_being_read(nghttp2_session *session, int32_t stream)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);

    return call && evtimer_pending(call->deadline, NULL) ? call : NULL;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct grpc_call *call = must(calloc(1, sizeof(*call)));
    call->connection = connection;
    call->stream = frame->hd.stream_id;
    call->request = must(evbuffer_new());
    call->replies = must(evbuffer_new());
    call->deadline = must(evtimer_new(connection->service->server->events, on_deadline, call));
    evtimer_add(call->deadline, &(struct timeval){.tv_sec = REQUEST_SECONDS});
    LIST_INSERT_HEAD(&connection->calls, call, link);
    return nghttp2_session_set_stream_user_data(session, call->stream, call);
}

/* nghttp2 ends the name and the value with a NUL. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *context)
{
    const struct connection *connection = context;
    struct grpc_call *call = call_being_read(session, frame->hd.stream_id);

    (void)name_size, (void)value_size, (void)flags;
    if (!call || strcmp((const char *)name, ":path") != 0)
        return 0;
    for (const struct grpc_method *method = connection->service->methods; method->path; method++)
        if (strcmp((const char *)value, method->path) == 0)
            call->method = method;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes, size_t size,
                   void *connection)
{
    struct grpc_call *call = call_being_read(session, stream);

    (void)flags, (void)connection;
    if (call && evbuffer_get_length(call->request) + size > PREFIX_SIZE + MESSAGE_MAX)
        grpc_fail(call, GRPC_RESOURCE_EXHAUSTED, "the request is over the limit of 1 MiB");
    else if (call && evbuffer_add(call->request, bytes, size) < 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct grpc_call *call = call_being_read(session, frame->hd.stream_id);
    bool of_request = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;

    (void)connection;
    if (call && of_request && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        dispatch(call);
    return 0;
}

static void call_free(struct grpc_call *call)
{
    LIST_REMOVE(call, link);
    event_free(call->deadline);
    evbuffer_free(call->request);
    evbuffer_free(call->replies);
    free(call->topic);
    free(call->message);
    free(call);
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, void *connection)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);

    (void)code, (void)connection;
    if (call)
        call_free(call);
    return 0;
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *bytes, size_t size, int flags, void *context)
{
    struct connection *connection = context;

    (void)session, (void)flags;
    if (evbuffer_get_length(bufferevent_get_output(connection->socket)) > UNSENT_MAX)
        return NGHTTP2_ERR_WOULDBLOCK;
    return bufferevent_write(connection->socket, bytes, size) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : (ssize_t)size;
}

static void connection_free(struct connection *connection)
{
    nghttp2_session_del(connection->session);
    for (struct grpc_call *call = LIST_FIRST(&connection->calls), *next; call; call = next) {
        next = LIST_NEXT(call, link);
        call_free(call);
    }
    bufferevent_free(connection->socket);
    connection->service->server->connection_count--;
    LIST_REMOVE(connection, link);
    free(connection);
}

static void on_writable(struct bufferevent *socket, void *context)
{
    struct connection *connection = context;

    if (nghttp2_session_send(connection->session) < 0 ||
        (!nghttp2_session_want_read(connection->session) && evbuffer_get_length(bufferevent_get_output(socket)) == 0))
        connection_free(connection);
}

static void on_readable(struct bufferevent *socket, void *context)
{
    struct connection *connection = context;
    struct evbuffer *input = bufferevent_get_input(socket);
    size_t size = evbuffer_get_length(input);

    if (nghttp2_session_mem_recv(connection->session, must(evbuffer_pullup(input, -1)), size) < 0) {
        connection_free(connection);
        return;
    }
    evbuffer_drain(input, size);
    on_writable(socket, connection);
}

static void on_hangup(struct bufferevent *socket, short what, void *connection)
{
    (void)socket, (void)what;
    connection_free(connection);
}

static nghttp2_session *session_new(struct connection *connection)
{
    nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, CALLS_MAX};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    nghttp2_session *session = NULL;

    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_send_callback(must(callbacks), on_send);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    /* The kubelet gives the socket's path as :authority, which HTTP's rules refuse. */
    nghttp2_option_new(&option);
    nghttp2_option_set_no_http_messaging(must(option), 1);
    nghttp2_session_server_new2(&session, callbacks, connection, option);
    nghttp2_submit_settings(must(session), NGHTTP2_FLAG_NONE, &limit, 1);
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return session;
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer, int size,
                      void *context)
{
    struct service *service = context;
    struct grpc_server *server = service->server;

    (void)listener, (void)peer, (void)size;
    if (server->connection_count == CONNECTIONS_MAX) {
        close(fd);
        return;
    }
    struct connection *connection = must(calloc(1, sizeof(*connection)));
    connection->service = service;
    connection->socket = must(bufferevent_socket_new(server->events, fd, BEV_OPT_CLOSE_ON_FREE));
    connection->session = session_new(connection);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    server->connection_count++;
    bufferevent_setcb(connection->socket, on_readable, on_writable, on_hangup, connection);
    bufferevent_enable(connection->socket, EV_READ);
    on_writable(connection->socket, connection);
}

int grpc_listen(struct grpc_server *server, const char *path, const struct grpc_method *methods, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr_un draft = address;

    TEXT_FORMAT(address.sun_path, "%s", path);
    if (strlen(address.sun_path) + 1 == sizeof(address.sun_path))
        return error_set(error, -ENAMETOOLONG, "cannot listen on %s: %m for a socket", path);
    const char *name = strrchr(address.sun_path, '/') + 1;
    /* The kubelet connects as soon as it sees a socket, but passes over names that begin with a dot. */
    TEXT_FORMAT(draft.sun_path, "%.*s.%s", (int)(name - address.sun_path), address.sun_path, name);
    unlink(draft.sun_path);
    unlink(path);

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&draft, sizeof(draft)) < 0 || chmod(draft.sun_path, 0600) < 0 ||
        listen(fd, CONNECTIONS_MAX) < 0 || rename(draft.sun_path, path) < 0)
        return error_set(error, -errno, "cannot listen on %s: %m", path);

    struct service *service = must(malloc(sizeof(*service)));
    *service = (struct service){.server = server, .methods = methods, .address = address};
    service->listener = must(evconnlistener_new(server->events, on_accept, service,
                                                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd_take(&fd)));
    LIST_INSERT_HEAD(&server->services, service, link);
    return 0;
}

struct grpc_server *grpc_server_new(struct event_base *events, void *context)
{
    struct grpc_server *server = must(calloc(1, sizeof(*server)));

    server->events = events;
    server->context = context;
    return server;
}

void grpc_server_free(struct grpc_server *server)
{
    for (struct connection *connection = LIST_FIRST(&server->connections), *next; connection; connection = next) {
        next = LIST_NEXT(connection, link);
        connection_free(connection);
    }
    for (struct service *service = LIST_FIRST(&server->services), *next; service; service = next) {
        next = LIST_NEXT(service, link);
        unlink(service->address.sun_path);
        evconnlistener_free(service->listener);
        free(service);
    }
    free(server);
}
