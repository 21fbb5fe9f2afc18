#include "client/ipc/feed.h"

#include <errno.h>

enum {
    RETRY_MS = 250
};

static void make_query(const struct feed *feed, Wire__Request *request, Wire__StatusQuery *query)
{
    wire__status_query__init(query);
    query->has_fresh = query->fresh = true;
    query->has_follow = query->follow = feed->follow;
    wire__request__init(request);
    request->body_case = WIRE__REQUEST__BODY_STATUS;
    request->status = query;
}

int feed_open(struct feed *feed, bool follow)
{
    uint64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);
    Wire__StatusQuery query;
    Wire__Request request;

    *feed = (struct feed){.follow = follow, .retry_at = DEADLINE_NEVER};
    make_query(feed, &request, &query);
    int r = connection_open(&feed->connection, NULL, deadline);
    if (r == 0)
        r = connection_call(&feed->connection, &request, deadline, &feed->latest);
    if (r < 0)
        return r;
    feed->status = feed->latest.message->status;
    return feed->status ? 0 : client_fail(-EPROTO, "gpuvaletd's answer holds no status");
}

void feed_close(struct feed *feed)
{
    connection_close(&feed->connection);
    reply_free(&feed->latest);
}

static void retry_later(struct feed *feed)
{
    connection_close(&feed->connection);
    feed->retry_at = deadline_after(RETRY_MS);
}

void feed_refresh(struct feed *feed)
{
    Wire__StatusQuery query;
    Wire__Request request;

    if (feed->connection.socket < 0 || feed->asking)
        return;
    make_query(feed, &request, &query);
    feed->asking = true;
    if (connection_send(&feed->connection, &request) < 0)
        retry_later(feed);
}

static void reconnect(struct feed *feed)
{
    feed->asking = true;
    if (connection_connect(&feed->connection, NULL, DEADLINE_NOW) < 0 || connection_send_hello(&feed->connection) < 0)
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
    feed->retry_at = DEADLINE_NEVER;
    return true;
}

bool feed_advance(struct feed *feed)
{
    struct reply reply = REPLY_INIT;
    bool changed = false;

    if (feed->connection.socket < 0) {
        if (deadline_left(feed->retry_at) == 0)
            reconnect(feed);
        return false;
    }
    int r = connection_receive(&feed->connection, DEADLINE_NOW, &reply);
    if (r == 0 && !reply.message->error)
        changed = take(feed, &reply);
    else if (r != -EAGAIN)
        retry_later(feed);
    reply_free(&reply);
    return changed;
}

uint64_t feed_deadline(const struct feed *feed)
{
    return feed->connection.socket < 0 ? feed->retry_at : DEADLINE_NEVER;
}

bool feed_is_away(const struct feed *feed)
{
    return feed->retry_at != DEADLINE_NEVER;
}
