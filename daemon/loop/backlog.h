/* Messages for a reader that can stop reading, such as the journal. They wait in order, and hold nothing up. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>
#include <sys/queue.h>

/* Zeroed but for `socket`, it tries each message once. */
struct backlog {
    const char *socket; /* a datagram socket's path, or its abstract name after @; NULL for standard error */
    bool started, has_sender;
    int sender;
    STAILQ_HEAD(, backlog_message) messages;
    size_t bytes;
    struct event retry;
};

/* From now on this process keeps what cannot be sent. */
void backlog_start(struct backlog *backlog, struct event_base *events);

/* Sends what it can, and drops the rest. */
void backlog_stop(struct backlog *backlog);

/* False when it was dropped. Standard error takes up to PIPE_BUF bytes. */
bool backlog_send(struct backlog *backlog, const char *text);
