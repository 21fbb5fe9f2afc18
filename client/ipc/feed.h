/* The daemon's status: once, or as a feed that follows its changes across restarts of the daemon. Status is no part of
 * the ABI; other programs use gpuvalet_watch, or read `gpuvalet status --json --follow`. */
#pragma once

#include "client/ipc/reconnect.h"

/* On success the reply has a status. A `fresh` one costs the daemon a new look at the GPUs. */
int status_ask(bool fresh, struct reply *reply);

struct feed {
    struct reconnect daemon;
    struct reply latest;
    const Wire__Status *status; /* in `latest` */
    uint8_t *frames;            /* of a message that has not arrived whole */
    size_t frames_size;
    bool follow;
    bool asking; /* a request is unanswered */
    bool away;   /* from the loss of the connection until the next status */
};

/* Waits for the first status. Close the feed even after a failure. With `take_ended`, no later status has the
 * endings of the first. */
int feed_open(struct feed *feed, bool follow, bool take_ended);

/* In place of feed_open(): follows the status, and waits for nothing. `status` is NULL until the first has come. */
int feed_start(struct feed *feed);
void feed_close(struct feed *feed);

/* Readable when feed_advance() has work to do. */
int feed_fd(const struct feed *feed);

/* Takes in at most one message, without waiting. Returns whether that was a new status. */
bool feed_advance(struct feed *feed);

/* Asks for new readings of memory and load, which bring no event of their own. */
void feed_refresh(struct feed *feed);
