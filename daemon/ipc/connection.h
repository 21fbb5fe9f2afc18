/* The clients' connections. This layer reads requests and sends replies, and knows no lease.
 *
 * A connection has one request under way at a time, and must begin with Hello. No function here frees a connection
 * under its caller: one that fails is marked broken, takes no more messages, and is dropped in a later event. */
#pragma once

#include "daemon/ipc/caller.h"
#include "daemon/ipc/closer.h"
#include "daemon/ipc/fair_queue.h"
#include "daemon/ipc/listener.h"
#include "daemon/ipc/send_queue.h"

#include <event2/event_struct.h>

struct connection;

struct ipc_handlers {
    /* It sets `client` and calls connection_charge, and then or later connection_resume; or it breaks the connection.
     */
    void (*connected)(void *context, struct connection *connection);

    void (*request)(void *client, const Wire__Request *request);
    void (*drained)(void *client);   /* a full socket has room again */
    void (*caught_up)(void *client); /* see connection_await_reader */
    void (*disconnected)(void *client);
};

struct ipc {
    struct loop *loop;
    const struct ipc_handlers *handlers;
    void *context;
    struct listener listener;
    struct closer closer;
    struct user_quotas quotas;
    struct fair_queue fair_queue;
    struct loop_source next_request;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
};

struct connection {
    struct fair_entry turn; /* first, so that the fair queue's pointer is ours */
    struct ipc *ipc;
    int fd;
    struct caller caller;
    struct user_quota *quota;
    const char *user_name; /* for messages; the client keeps it valid */
    void *client;

    struct event readable, writable;
    struct event read_by_client; /* see connection_await_reader */
    struct send_queue send_queue;
    struct outgoing *held_reply;
    uint32_t serial; /* of the request that awaits its reply, or 0 */
    bool greeted, broken;
    bool kernel_refuses_fds;
    LIST_ENTRY(connection) link;
};

/* `ipc` starts zeroed. `cgroup` points at the one for the daemon's children. */
void ipc_init(struct ipc *ipc, struct loop *loop, const int *cgroup);
void ipc_start(struct ipc *ipc, const struct ipc_handlers *handlers, void *context);
void ipc_close(struct ipc *ipc);

/* Counts the connection against that user, in place of any earlier one. False when out of memory. */
bool connection_charge(struct connection *connection, uid_t uid, const char *user_name);

/* Starts reading requests. */
void connection_resume(struct connection *connection);

/* Ends the deadline for Hello. */
void connection_greet(struct connection *connection);

/* The first answers the request under way, and the second sends a message unasked. They take the descriptors, which may
 * be NULL. */
void connection_reply(struct connection *connection, Wire__Reply *reply, struct frame_fds *fds);
void connection_send_event(struct connection *connection, Wire__Reply *event, struct frame_fds *fds);

/* Has `caught_up` called once, in a later event, when the client has read all that it has been sent. */
void connection_await_reader(struct connection *connection);

/* For a reply that is written now and sent later. */
void connection_hold_reply(struct connection *connection, Wire__Reply *reply);
void connection_send_held_reply(struct connection *connection);

/* Says why, and ends the connection. */
void connection_break(struct connection *connection, Wire__Error__Code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
