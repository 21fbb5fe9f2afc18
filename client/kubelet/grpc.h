/* A gRPC server on Unix sockets, for calls with one request. A handler answers at once, or leaves its call waiting on a
 * topic. Replies go to all of a topic's calls, so nothing outside keeps a pointer to a call that its peer may drop. */
#pragma once

#include "common/base/error.h"

#include <event2/event.h>
#include <protobuf-c/protobuf-c.h>

enum grpc_status {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_UNAVAILABLE = 14
};

struct grpc_server;
struct grpc_call;

struct grpc_method {
    const char *path; /* "/package.Service/Method"; NULL ends a table */
    const ProtobufCMessageDescriptor *request;
    void (*handle)(struct grpc_call *call, const void *request, void *context); /* the request lasts until it returns */
};

struct grpc_server *grpc_server_new(struct event_base *events, void *context);
void grpc_server_free(struct grpc_server *server); /* and removes its sockets */

/* Replaces whatever is at the path with a socket that only this user can use. */
int grpc_listen(struct grpc_server *server, const char *path, const struct grpc_method *methods, struct error *error);

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *reply);
void grpc_fail(struct grpc_call *call, enum grpc_status status, const char *message);

void grpc_wait(struct grpc_call *call, const char *topic);

/* Sends one more message to each call that waits on the topic, and returns how many there are. */
size_t grpc_send_all(struct grpc_server *server, const char *topic, const ProtobufCMessage *message);
void grpc_finish_all(struct grpc_server *server, const char *topic, enum grpc_status status, const char *message);
