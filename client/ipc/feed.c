#include "client/ipc/feed.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static void make_query(bool fresh, bool follow, Wire__Request *request, Wire__StatusQuery *query)
{
    wire__status_query__init(query);
    query->has_fresh = query->fresh = fresh;
    query->has_follow = query->follow = follow;
    wire__request__init(request);
    request->body_case = WIRE__REQUEST__BODY_STATUS;
    request->status = query;
}

static int require_status(const struct reply *reply)
{
    return reply->message->status ? 0 : client_fail(-EPROTO, "gpuvaletd's answer holds no status");
}

int status_ask(bool fresh, struct reply *reply)
{
    Wire__StatusQuery query;
    Wire__Request request;

    make_query(fresh, false, &request, &query);
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), reply);
    return r < 0 ? r : require_status(reply);
}

int feed_open(struct feed *feed, bool follow, bool take_ended)
{
    Wire__StatusQuery query;
    Wire__Request request;

    *feed = (struct feed){.follow = follow};
    make_query(true, follow, &request, &query);
    query.has_take_ended = query.take_ended = take_ended;
    int r = reconnect_init(&feed->daemon);
    if (r == 0)
        r = connection_open(&feed->daemon.connection, NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &feed->latest);
    if (r == 0)
        r = require_status(&feed->latest);
    if (r < 0)
        return r;
    feed->status = feed->latest.message->status;
    return reconnect_watch(&feed->daemon);
}

void feed_close(struct feed *feed)
{
    reconnect_free(&feed->daemon);
    reply_free(&feed->latest);
    free(feed->frames);
}

int feed_fd(const struct feed *feed)
{
    return feed->daemon.poller;
}

int feed_start(struct feed *feed)
{
    *feed = (struct feed){.follow = true, .asking = true};
    int r = reconnect_init(&feed->daemon);
    if (r == 0)
        reconnect_set_timer(&feed->daemon, 1);
    return r;
}

static void retry_later(struct feed *feed)
{
    reconnect_later(&feed->daemon);
    feed->away = feed->asking = true;
    feed->frames_size = 0;
}

void feed_refresh(struct feed *feed)
{
    Wire__StatusQuery query;
    Wire__Request request;

    if (feed->asking)
        return;
    make_query(true, feed->follow, &request, &query);
    feed->asking = true;
    if (connection_send(&feed->daemon.connection, &request) < 0)
        retry_later(feed);
}

static bool take(struct feed *feed, struct reply *reply)
{
    const Wire__Reply *message = reply->message;

    if (message->serial != 0)
        feed->asking = false;
    if (message->hello)
        feed_refresh(feed);
    if (!message->status)
        return false;

    struct reply previous = feed->latest;
    feed->latest = *reply;
    *reply = previous;
    feed->status = message->status;
    feed->away = false;
    reconnect_succeeded(&feed->daemon);
    return true;
}

/* Unlike connection_receive(), this does not wait for a long message's later frames. -EAGAIN until it has them all. */
static int receive(struct feed *feed, struct reply *reply)
{
    for (bool more = true; more;) {
        uint8_t *grown =
            feed->frames_size < REPLY_BYTES_MAX ? realloc(feed->frames, feed->frames_size + FRAME_PAYLOAD_MAX) : NULL;

        if (!grown)
            return -ENOMEM;
        feed->frames = grown;
        ssize_t size = frame_receive(feed->daemon.connection.socket, grown + feed->frames_size, FRAME_PAYLOAD_MAX,
                                     &more, &reply->fds, MSG_DONTWAIT);
        frame_fds_close(&reply->fds);
        if (size < 0)
            return (int)size;
        feed->frames_size += (size_t)size;
    }
    reply->arena = ARENA(REPLY_BYTES_MAX);
    reply->message = arena_unpack(&reply->arena, &wire__reply__descriptor, feed->frames, feed->frames_size);
    feed->frames_size = 0;
    return reply->message ? 0 : -EBADMSG;
}

bool feed_advance(struct feed *feed)
{
    struct reply reply = REPLY_INIT;
    bool changed = false;

    if (feed->daemon.connection.socket < 0) {
        if (reconnect_timer_has_fired(&feed->daemon) && reconnect_attempt(&feed->daemon) < 0)
            retry_later(feed);
        return false;
    }
    int r = receive(feed, &reply);
    if (r == 0 && !reply.message->error)
        changed = take(feed, &reply);
    else if (r != -EAGAIN)
        retry_later(feed);
    reply_free(&reply);
    return changed;
}
