/* The daemon's status as it changes, across its restarts. */
#pragma once

#include "client/ipc/connection.h"

struct feed {
    struct connection connection; /* poll its socket, which is -1 while the daemon is away */
    const Wire__Status *status;   /* the latest */
    struct reply latest;
    bool follow, asking;
    uint64_t retry_at;
};

/* Waits for the first status. Close the feed even after a failure. */
int feed_open(struct feed *feed, bool follow);
void feed_close(struct feed *feed);

/* Takes in at most one message, without waiting. Returns whether that was a new status. */
bool feed_advance(struct feed *feed);

/* When feed_advance() is due even though the socket is quiet. */
uint64_t feed_deadline(const struct feed *feed);

/* Asks for new readings of memory and load, which bring no event of their own. */
void feed_refresh(struct feed *feed);

bool feed_is_away(const struct feed *feed);
