#include "client/lib/lease/lease.h"
#include "common/base/escape.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    RETRY_FIRST_MS = 20,
    RETRY_LONGEST_MS = 1000
};

static void set_retry_timer(struct gpuvalet_lease *lease, unsigned milliseconds)
{
    struct itimerspec when = {.it_value = {.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000L}};

    (void)timerfd_settime(lease->retry_timer, 0, &when, NULL);
}

void link_close(struct gpuvalet_lease *lease)
{
    /* Closing alone would leave it in the epoll while a forked child has a copy. */
    if (lease->connection.socket >= 0)
        (void)epoll_ctl(lease->poller, EPOLL_CTL_DEL, lease->connection.socket, NULL);
    connection_close(&lease->connection);
    set_retry_timer(lease, 0);
    lease->link = LINK_DOWN;
    if (lease->call)
        lease->call->sent = false;
    news_wake_sleepers(lease);
}

static bool has_waited_enough(const struct gpuvalet_lease *lease)
{
    return lease->state == GPUVALET_WAITING && deadline_left(lease->give_up_at) == 0;
}

static void retry_later(struct gpuvalet_lease *lease)
{
    link_close(lease);
    if (has_waited_enough(lease))
        news_end(lease, GPUVALET_CAUSE_REFUSED, -EBUSY,
                 "the wait ran out while gpuvaletd was away; try again, or see `systemctl status gpuvalet`");
    if (lease->state == GPUVALET_ENDED)
        return;
    set_retry_timer(lease, lease->retry_ms);
    lease->retry_ms = lease->retry_ms * 2 < RETRY_LONGEST_MS ? lease->retry_ms * 2 : RETRY_LONGEST_MS;
}

static int watch_socket(struct gpuvalet_lease *lease)
{
    struct epoll_event event = {.events = EPOLLIN};

    return epoll_ctl(lease->poller, EPOLL_CTL_ADD, lease->connection.socket, &event) < 0 ? -errno : 0;
}

void link_begin(struct gpuvalet_lease *lease)
{
    lease->link = LINK_IDLE;
    lease->retry_ms = RETRY_FIRST_MS;
    if (lease->connection.socket < 0 || watch_socket(lease) < 0)
        retry_later(lease);
}

static bool retry_timer_has_fired(const struct gpuvalet_lease *lease)
{
    uint64_t expirations;

    return read(lease->retry_timer, &expirations, sizeof(expirations)) > 0;
}

static void reconnect(struct gpuvalet_lease *lease)
{
    if (connection_connect(&lease->connection, lease->path, DEADLINE_NOW) < 0 || watch_socket(lease) < 0 ||
        connection_send_hello(&lease->connection) < 0) {
        retry_later(lease);
        return;
    }
    lease->link = LINK_GREETING;
    /* systemd takes the connection on behalf of a daemon that may never answer. */
    if (lease->state == GPUVALET_WAITING && lease->give_up_at != DEADLINE_NEVER)
        set_retry_timer(lease, (unsigned)deadline_left(lease->give_up_at) + RETRY_LONGEST_MS);
    news_wake_sleepers(lease);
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
    return connection_send(&lease->connection, &request);
}

static int on_attached(struct gpuvalet_lease *lease, const Wire__Error *refusal)
{
    set_retry_timer(lease, 0);
    if (refusal && refusal->code == WIRE__ERROR__CODE__NOT_FOUND && lease->state == GPUVALET_WAITING)
        news_end(lease, GPUVALET_CAUSE_REFUSED, -EBUSY,
                 "the wait ran out, or was called off, while gpuvaletd restarted; try again");
    else if (refusal && refusal->code == WIRE__ERROR__CODE__NOT_FOUND)
        news_end(lease, GPUVALET_CAUSE_OTHER, -ECANCELED, "gpuvaletd no longer knew it after the connection was lost");
    else if (refusal && refusal->code == WIRE__ERROR__CODE__BUSY)
        return -EBUSY;
    else if (refusal)
        news_end(lease, GPUVALET_CAUSE_OTHER, -ECANCELED, refusal->message);
    lease->link = LINK_IDLE;
    lease->retry_ms = RETRY_FIRST_MS;
    return 0;
}

static void on_answered(struct gpuvalet_lease *lease, const Wire__Error *refusal)
{
    struct lease_call *call = lease->call;

    lease->link = LINK_IDLE;
    news_wake_sleepers(lease);
    if (!call || !call->sent) /* its thread has given up */
        return;
    call->answered = true;
    if (refusal) {
        call->result = refusal_errno(refusal);
        text_escape(call->message, sizeof(call->message), refusal->message);
    }
}

static int on_message(struct gpuvalet_lease *lease, struct reply *reply)
{
    const Wire__Reply *message = reply->message;

    news_take(lease, reply);
    if (message->serial == 0)
        return message->error ? -ECONNRESET : 0;
    switch (lease->link) {
    case LINK_GREETING:
        return message->hello && !message->error ? send_attach(lease) : -EPROTO;
    case LINK_ATTACHING:
        return on_attached(lease, message->error);
    case LINK_CALLING:
        on_answered(lease, message->error);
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
        r = connection_receive(&lease->connection, DEADLINE_NOW, &reply);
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
    return connection_send(&lease->connection, call->request);
}

void link_advance(struct gpuvalet_lease *lease)
{
    if (lease->link == LINK_DOWN && retry_timer_has_fired(lease))
        reconnect(lease);
    if (lease->link == LINK_DOWN)
        return;
    if (receive_all(lease) < 0 || send_call(lease) < 0 ||
        ((lease->link == LINK_GREETING || lease->link == LINK_ATTACHING) && retry_timer_has_fired(lease)))
        retry_later(lease);
    else if (lease->state == GPUVALET_ENDED && lease->link != LINK_CALLING)
        link_close(lease);
}
