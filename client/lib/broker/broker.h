/* Calls to a brokered lease's worker: one request and one reply at a time, from any thread. A call ends early when the
 * lease does. Every failure leaves a message. */
#pragma once

#include "client/lib/lease/lease.h"
#include "proto/worker.pb-c.h"

/* Start with {0}; worker_reply_free() it whatever happened. */
struct worker_reply {
    struct arena arena;
    Worker__Reply *message;
    struct frame_fds fds;
};

/* Sends the request and waits for the reply. The worker's refusal becomes a negative errno. */
int broker_call(struct gpuvalet_lease *lease, const Worker__Request *request, struct worker_reply *reply);
int broker_call_with(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                     struct worker_reply *reply);

/* The same for a request that frees something, whose failure nobody could act on. It leaves client_error() alone,
 * and needs no free descriptor. */
void broker_notify(struct gpuvalet_lease *lease, const Worker__Request *request);

int worker_reply_take_fd(struct worker_reply *reply, size_t index);
void worker_reply_free(struct worker_reply *reply);

/* Fails because the worker has gone, with the daemon's reason if that comes by the deadline or very soon. */
int broker_fail_gone(struct gpuvalet_lease *lease, uint64_t deadline);
