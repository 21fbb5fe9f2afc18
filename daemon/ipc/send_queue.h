/* The messages that a connection's socket has not yet taken. Each counts against its user's quota until it is sent. */
#pragma once

#include "daemon/ipc/user_quota.h"
#include "proto/frame.h"
#include "proto/gpuvalet.pb-c.h"

struct outgoing;

struct send_queue {
    STAILQ_HEAD(, outgoing) messages;
    bool has_sent_fds;
};

/* Takes the descriptors, which may be NULL, unless it returns NULL for want of memory. `quota` may be NULL too. */
struct outgoing *outgoing_new(const Wire__Reply *reply, const struct frame_fds *fds, struct user_quota *quota);

/* Also takes NULL. */
void outgoing_free(struct outgoing *message);

void send_queue_init(struct send_queue *queue);
void send_queue_push(struct send_queue *queue, struct outgoing *message);
void send_queue_clear(struct send_queue *queue);

/* -EAGAIN when the socket is full. After any other error the message at fault has been dropped. */
int send_queue_flush(struct send_queue *queue, int socket);

/* Descriptors that were sent may still lie in the socket, where they count against the daemon's own limit. */
bool send_queue_has_fds_in_flight(struct send_queue *queue, int socket);

static inline bool send_queue_is_empty(const struct send_queue *queue)
{
    return STAILQ_EMPTY(&queue->messages);
}

/* The peer has taken every message. */
bool send_queue_has_been_read(const struct send_queue *queue, int socket);
