#include "client/lib/broker/broker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    WORKER_REPLY_BYTES_MAX = 64 << 10,
    REPLY_WITH_FDS_MAX = 1024,
    REASON_TIMEOUT_MS = 2000,
    ERRNO_MAX = 4095,
};

int broker_fail_gone(struct gpuvalet_lease *lease, uint64_t deadline)
{
    uint64_t soon = deadline_after(REASON_TIMEOUT_MS);
    LEASE_WAITER(waiter, false);
    int r;

    if (deadline > soon)
        deadline = soon;
    do
        r = lease_sleep(lease, &waiter, -1, deadline);
    while (r == 0 && deadline_left(deadline) > 0);
    if (r < 0)
        return r;
    return client_fail(-ECANCELED, "lease %" PRIu64 " has ended: its worker is gone", gpuvalet_lease_id(lease));
}

/* Fills in the request that frees what the reply hands over, if it does. */
static void plan_undo(const uint8_t *frame, ssize_t size, Worker__Request *undo)
{
    struct arena arena = ARENA(WORKER_REPLY_BYTES_MAX);
    const Worker__Reply *reply =
        size > 1 ? arena_unpack(&arena, &worker__reply__descriptor, frame + 1, (size_t)size - 1) : NULL;

    if (reply && reply->buffer) {
        undo->body_case = WORKER__REQUEST__BODY_FREE_BUFFER;
        undo->free_buffer = reply->buffer->id;
    } else if (reply && reply->queue) {
        undo->body_case = WORKER__REQUEST__BODY_DESTROY_QUEUE;
        undo->destroy_queue = reply->queue->id;
    }
    arena_free(&arena);
}

/* A reply is lost when its descriptors find no room here, so its start is read beforehand. */
static int receive(int socket, struct worker_reply *reply, Worker__Request *undo)
{
    uint8_t frame[REPLY_WITH_FDS_MAX];
    ssize_t size = recv(socket, frame, sizeof(frame), MSG_PEEK | MSG_DONTWAIT);

    if (size < 0)
        return -errno;
    reply->arena = ARENA(WORKER_REPLY_BYTES_MAX);
    int r = message_receive(socket, &worker__reply__descriptor, &reply->arena, (void **)&reply->message, &reply->fds,
                            MSG_DONTWAIT);
    if (r == -EMFILE)
        plan_undo(frame, size, undo);
    return r;
}

static int exchange(struct gpuvalet_lease *lease, int socket, const Worker__Request *request,
                    const struct frame_fds *fds, struct worker_reply *reply, Worker__Request *undo)
{
    LEASE_WAITER(waiter, false);
    int r = message_send(socket, &request->base, fds);

    for (bool waiting = r == 0; waiting; waiting = r == -EAGAIN) {
        r = lease_sleep(lease, &waiter, socket, DEADLINE_NEVER);
        if (r < 0)
            return r;
        r = receive(socket, reply, undo);
    }
    if (r == -EPIPE || r == -ECONNRESET)
        return broker_fail_gone(lease, DEADLINE_NEVER);
    if (r == -EMFILE)
        return client_fail(r, "the process has no room for more descriptors; close some, or raise `ulimit -n`");
    return r < 0 ? client_fail(r, "cannot talk to the lease's worker: %m") : 0;
}

int broker_call(struct gpuvalet_lease *lease, const Worker__Request *request, struct worker_reply *reply)
{
    return broker_call_with(lease, request, NULL, reply);
}

int broker_call_with(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                     struct worker_reply *reply)
{
    Worker__Request undo = WORKER__REQUEST__INIT;
    int socket = lease_worker_socket(lease);
    int cancel_state;

    if (socket < 0)
        return socket;
    /* A cancelled thread would leave the lock taken and its reply unread. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lease->broker.call_lock);
    socket = lease_worker_socket(lease); /* a restart may have replaced it */
    int r = socket < 0 ? socket : exchange(lease, socket, request, fds, reply, &undo);
    if (undo.body_case != WORKER__REQUEST__BODY__NOT_SET) {
        worker_reply_free(reply);
        (void)exchange(lease, socket, &undo, NULL, reply, &undo);
    }
    pthread_mutex_unlock(&lease->broker.call_lock);
    pthread_setcancelstate(cancel_state, NULL);

    const Worker__Failure *failure = r == 0 && reply->message ? reply->message->failure : NULL;
    if (!failure)
        return r;
    return client_fail(failure->number > 0 && failure->number <= ERRNO_MAX ? -(int)failure->number : -EPROTO, "%s",
                       failure->message);
}

void broker_notify(struct gpuvalet_lease *lease, const Worker__Request *request)
{
    struct worker_reply reply = {0};
    char earlier[ERROR_TEXT_SIZE];

    (void)snprintf(earlier, sizeof(earlier), "%s", client_error());
    if (broker_call(lease, request, &reply) < 0)
        (void)client_fail(0, "%s", earlier);
    worker_reply_free(&reply);
}

int worker_reply_take_fd(struct worker_reply *reply, size_t index)
{
    int fd = reply->fds.fd[index];

    reply->fds.fd[index] = -1;
    return fd;
}

void worker_reply_free(struct worker_reply *reply)
{
    frame_fds_close(&reply->fds);
    arena_free(&reply->arena);
    reply->message = NULL;
}

int gpuvalet_lease_set_hang_limit(struct gpuvalet_lease *lease, uint64_t milliseconds)
{
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    request.body_case = WORKER__REQUEST__BODY_SET_HANG_LIMIT;
    request.set_hang_limit = milliseconds;
    int r = broker_call(lease, &request, &reply);
    worker_reply_free(&reply);
    return r;
}
