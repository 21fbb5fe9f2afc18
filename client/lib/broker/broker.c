#include "client/lib/broker/broker.h"

#include "common/base/scope.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    WORKER_REPLY_BYTES_MAX = 64 << 10,
    REASON_TIMEOUT_MS = 2000,
    ERRNO_MAX = 4095,
};

int broker_fail_gone(struct gpuvalet_lease *lease, uint64_t deadline)
{
    uint64_t soon = deadline_after(REASON_TIMEOUT_MS);
    AUTO_CLOSE int wake = lease_open_wake_fd();
    int r;

    if (wake < 0)
        return wake;
    if (deadline > soon)
        deadline = soon;
    do
        r = lease_sleep(lease, wake, -1, deadline);
    while (r == 0 && deadline_left(deadline) > 0);
    if (r < 0)
        return r;
    return client_fail(-ECANCELED, "lease %" PRIu64 " has ended: its worker is gone", gpuvalet_lease_id(lease));
}

static int exchange(struct gpuvalet_lease *lease, int socket, const Worker__Request *request,
                    const struct frame_fds *fds, struct worker_reply *reply)
{
    /* Before the request goes out: failing later would leave its reply for the next call to find. */
    AUTO_CLOSE int wake = lease_open_wake_fd();

    if (wake < 0)
        return wake;
    int r = message_send(socket, &request->base, fds);
    for (bool waiting = r == 0; waiting; waiting = r == -EAGAIN) {
        r = lease_sleep(lease, wake, socket, DEADLINE_NEVER);
        if (r < 0)
            return r;
        reply->arena = ARENA(WORKER_REPLY_BYTES_MAX);
        r = message_receive(socket, &worker__reply__descriptor, &reply->arena, (void **)&reply->message, &reply->fds,
                            MSG_DONTWAIT);
    }
    if (r == -EPIPE || r == -ECONNRESET)
        return broker_fail_gone(lease, DEADLINE_NEVER);
    return r < 0 ? client_fail(r, "cannot talk to the lease's worker: %m") : 0;
}

int broker_call(struct gpuvalet_lease *lease, const Worker__Request *request, struct worker_reply *reply)
{
    return broker_call_with(lease, request, NULL, reply);
}

int broker_call_with(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                     struct worker_reply *reply)
{
    int socket = lease_worker_socket(lease);
    int cancel_state;

    if (socket < 0)
        return socket;
    /* A cancelled thread would leave the lock taken and its reply unread. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lease->broker.call_lock);
    int r = exchange(lease, socket, request, fds, reply);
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
