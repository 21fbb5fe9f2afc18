#include "client/lib/lease/link.h"

#include "common/base/escape.h"
#include "common/base/scope.h"

#include <errno.h>

void link_close(struct gpuvalet_lease *lease)
{
    struct lease_call *call = lease->call;

    reconnect_stop(&lease->daemon);
    lease->link = LINK_DOWN;
    if (call && call->only_once && call->sent && !call->answered) {
        call->answered = true;
        call->result = -ECONNRESET;
        text_escape(call->message, sizeof(call->message),
                    "gpuvaletd went away before it answered; once it is back, see whether the lease has changed");
    }
    if (call)
        call->sent = false;
    state_wake_sleepers(lease);
}

static bool has_waited_enough(const struct gpuvalet_lease *lease)
{
    return lease->state == GPUVALET_WAITING && deadline_left(lease->give_up_at) == 0;
}

static void retry_later(struct gpuvalet_lease *lease)
{
    link_close(lease);
    if (has_waited_enough(lease))
        state_end(lease, GPUVALET_CAUSE_REFUSED, -EBUSY,
                  "the wait ran out while gpuvaletd was away; try again, or see `systemctl status gpuvalet`");
    if (lease->state != GPUVALET_ENDED)
        reconnect_later(&lease->daemon);
}

void link_begin(struct gpuvalet_lease *lease)
{
    lease->link = LINK_IDLE;
    if (lease->daemon.connection.socket < 0 || reconnect_watch(&lease->daemon) < 0)
        retry_later(lease);
}

static void reconnect(struct gpuvalet_lease *lease)
{
    if (reconnect_attempt(&lease->daemon) < 0) {
        retry_later(lease);
        return;
    }
    lease->link = LINK_GREETING;
    /* systemd's socket accepts the connection even if no daemon ever answers, so the wait needs a timeout. */
    if (lease->state == GPUVALET_WAITING && lease->give_up_at != DEADLINE_NEVER)
        reconnect_set_timer(&lease->daemon, (unsigned)deadline_left(lease->give_up_at) + RECONNECT_LONGEST_PAUSE_MS);
    state_wake_sleepers(lease);
}

static int send_attach(struct gpuvalet_lease *lease)
{
    Wire__Attach attach = WIRE__ATTACH__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    attach.lease = lease->key.id;
    attach.token = (ProtobufCBinaryData){lease->key.token_size, lease->key.token};
    request.body_case = WIRE__REQUEST__BODY_ATTACH;
    request.attach = &attach;
    lease->link = LINK_ATTACHING;
    return connection_send(&lease->daemon.connection, &request);
}

static int on_attached(struct gpuvalet_lease *lease, const Wire__Error *refusal)
{
    reconnect_set_timer(&lease->daemon, 0);
    if (refusal && refusal->code == WIRE__ERROR__CODE__NOT_FOUND && lease->state == GPUVALET_WAITING)
        state_end(lease, GPUVALET_CAUSE_REFUSED, -EBUSY,
                  "the wait ran out, or was called off, while gpuvaletd restarted; try again");
    else if (refusal && refusal->code == WIRE__ERROR__CODE__NOT_FOUND)
        state_end(lease, GPUVALET_CAUSE_OTHER, -ECANCELED, "gpuvaletd no longer knew it after the connection was lost");
    else if (refusal && refusal->code == WIRE__ERROR__CODE__BUSY)
        return -EBUSY;
    else if (refusal)
        state_end(lease, GPUVALET_CAUSE_OTHER, -ECANCELED, refusal->message);
    lease->link = LINK_IDLE;
    reconnect_succeeded(&lease->daemon);
    return 0;
}

static void on_answered(struct gpuvalet_lease *lease, struct reply *reply)
{
    const Wire__Error *refusal = reply->message->error;
    struct lease_call *call = lease->call;

    lease->link = LINK_IDLE;
    state_wake_sleepers(lease);
    if (!call || !call->sent) /* the calling thread has timed out */
        return;
    call->answered = true;
    if (call->request->body_case == WIRE__REQUEST__BODY_RESTART_WORKER && reply->fds.count > 0) {
        scope_close(&lease->worker_socket);
        lease->worker_socket = fd_take(&reply->fds.fd[0]);
    }
    if (refusal) {
        call->result = refusal_errno(refusal);
        text_escape(call->message, sizeof(call->message), refusal->message);
    }
}

static int on_message(struct gpuvalet_lease *lease, struct reply *reply)
{
    const Wire__Reply *message = reply->message;

    state_apply(lease, reply);
    if (message->serial == 0)
        return message->error ? -ECONNRESET : 0;
    switch (lease->link) {
    case LINK_GREETING:
        return message->hello && !message->error ? send_attach(lease) : -EPROTO;
    case LINK_ATTACHING:
        return on_attached(lease, message->error);
    case LINK_CALLING:
        on_answered(lease, reply);
        return 0;
    default:
        return -EPROTO;
    }
}

static int receive_all(struct gpuvalet_lease *lease)
{
    struct reply reply = REPLY_INIT;
    int r;

    do {
        r = connection_receive(&lease->daemon.connection, DEADLINE_NOW, &reply);
        if (r == 0)
            r = on_message(lease, &reply);
    } while (r == 0);
    reply_free(&reply);
    return r == -EAGAIN ? 0 : r;
}

static int send_call(struct gpuvalet_lease *lease)
{
    struct lease_call *call = lease->call;

    if (!call || call->answered || lease->link != LINK_IDLE || lease->state == GPUVALET_ENDED)
        return 0;
    call->sent = true;
    lease->link = LINK_CALLING;
    return connection_send(&lease->daemon.connection, call->request);
}

void link_advance(struct gpuvalet_lease *lease)
{
    if (lease->link == LINK_DOWN && reconnect_timer_has_fired(&lease->daemon))
        reconnect(lease);
    if (lease->link == LINK_DOWN)
        return;
    if (receive_all(lease) < 0 || send_call(lease) < 0 ||
        ((lease->link == LINK_GREETING || lease->link == LINK_ATTACHING) && reconnect_timer_has_fired(&lease->daemon)))
        retry_later(lease);
    else if (lease->state == GPUVALET_ENDED && lease->link != LINK_CALLING)
        link_close(lease);
}
