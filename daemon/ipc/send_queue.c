#include "daemon/ipc/send_queue.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* SIOCOUTQ counts more than this for even the smallest message. It need not be 0 when all is read, because
     * sock_wfree wakes us before it has taken the last byte off. */
    SOCKET_DRAINED_BYTES = 128
};

struct outgoing {
    STAILQ_ENTRY(outgoing) link;
    struct user_quota *quota;
    size_t fd_count;
    int fds[FRAME_FDS_MAX];
    size_t size, sent;
    uint8_t bytes[];
};

struct outgoing *outgoing_new(const Wire__Reply *reply, const struct frame_fds *fds, struct user_quota *quota)
{
    struct outgoing *message = calloc(1, sizeof(*message) + wire__reply__get_packed_size(reply));

    if (!message)
        return NULL;
    message->size = wire__reply__pack(reply, message->bytes);
    if (fds) {
        message->fd_count = fds->count;
        memcpy(message->fds, fds->fd, fds->count * sizeof(int));
    }
    message->quota = quota;
    if (quota)
        quota->unread_bytes += sizeof(*message) + message->size;
    return message;
}

static void close_fds(struct outgoing *message)
{
    while (message->fd_count)
        close(message->fds[--message->fd_count]);
}

void outgoing_free(struct outgoing *message)
{
    if (!message)
        return;
    close_fds(message);
    if (message->quota)
        message->quota->unread_bytes -= sizeof(*message) + message->size;
    free(message);
}

void send_queue_init(struct send_queue *queue)
{
    STAILQ_INIT(&queue->messages);
}

void send_queue_push(struct send_queue *queue, struct outgoing *message)
{
    STAILQ_INSERT_TAIL(&queue->messages, message, link);
}

static void drop_first(struct send_queue *queue)
{
    struct outgoing *message = STAILQ_FIRST(&queue->messages);

    STAILQ_REMOVE_HEAD(&queue->messages, link);
    outgoing_free(message);
}

void send_queue_clear(struct send_queue *queue)
{
    while (!send_queue_is_empty(queue))
        drop_first(queue);
}

static int send_frames(struct send_queue *queue, int socket, struct outgoing *message)
{
    struct frame_fds fds;

    do {
        size_t left = message->size - message->sent;
        size_t piece = MIN(left, FRAME_PAYLOAD_MAX);

        fds.count = message->fd_count;
        memcpy(fds.fd, message->fds, sizeof(message->fds));
        int r = frame_send(socket, message->bytes + message->sent, piece, piece < left, &fds, MSG_DONTWAIT);
        if (r < 0)
            return r;
        queue->has_sent_fds |= fds.count > 0;
        close_fds(message);
        message->sent += piece;
    } while (message->sent < message->size);
    return 0;
}

int send_queue_flush(struct send_queue *queue, int socket)
{
    int r = 0;

    while (r == 0 && !send_queue_is_empty(queue)) {
        r = send_frames(queue, socket, STAILQ_FIRST(&queue->messages));
        if (r != -EAGAIN)
            drop_first(queue);
    }
    return r;
}

static bool socket_is_drained(int socket)
{
    int unread = 0;

    return ioctl(socket, SIOCOUTQ, &unread) == 0 && unread <= SOCKET_DRAINED_BYTES;
}

bool send_queue_has_been_read(const struct send_queue *queue, int socket)
{
    return send_queue_is_empty(queue) && socket_is_drained(socket);
}

bool send_queue_has_fds_in_flight(struct send_queue *queue, int socket)
{
    if (queue->has_sent_fds && socket_is_drained(socket))
        queue->has_sent_fds = false;
    return queue->has_sent_fds;
}
