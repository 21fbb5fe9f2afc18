/* A connection to gpuvaletd, for one thread at a time. Every failure leaves a message for client_error().
 * connection_open() is the only place where a client sends its first request again after a restart of the daemon. */
#pragma once

#include "client/ipc/error.h"
#include "common/base/deadline.h"
#include "proto/message.h"

enum {
    ANSWER_TIMEOUT_MS = 25000, /* for what the daemon answers at once; long enough to ride out its restart */
    REPLY_BYTES_MAX = 16 << 20
};

struct connection {
    int socket; /* -1 when closed */
    uint32_t serial;
    int frame_timeout_ms; /* between the frames of one message; 0 for ANSWER_TIMEOUT_MS */
};

#define CONNECTION_INIT ((struct connection){.socket = -1})

/* A message from the daemon. Start with REPLY_INIT; each use frees what it held, and reply_free() the last. */
struct reply {
    struct arena arena;
    Wire__Reply *message;
    struct frame_fds fds; /* to keep one, put -1 in its place */
};

#define REPLY_INIT ((struct reply){.message = NULL})

void reply_free(struct reply *reply);

/* GPUVALET_SOCKET, except in a set-id program, else the default. */
const char *connection_default_path(void);

/* Connects, shakes hands, sends the request and waits for its reply, passing over events. `path` may be NULL. A refusal
 * is a failure, and no daemon is -ECONNREFUSED. The connection stays open only on success. */
int connection_open(struct connection *connection, const char *path, Wire__Request *request, uint64_t deadline,
                    struct reply *reply);
void connection_close(struct connection *connection);

/* A further request on an open connection. */
int connection_call(struct connection *connection, Wire__Request *request, uint64_t deadline, struct reply *reply);

/* connection_open(), then connection_close(). */
int connection_ask(const char *path, Wire__Request *request, uint64_t deadline, struct reply *reply);

/* The single steps, for a caller that must not wait. */
int connection_connect(struct connection *connection, const char *path, uint64_t deadline);
int connection_send_hello(struct connection *connection);
int connection_send(struct connection *connection, Wire__Request *request);

/* The next reply or event. With DEADLINE_NOW and none there: -EAGAIN. -ECONNRESET when the daemon has gone. */
int connection_receive(struct connection *connection, uint64_t deadline, struct reply *reply);
