/* A connection that comes back after the daemon restarts, without ever blocking. Its owner polls one descriptor, which
 * stays the same and is readable when there is a message or the next attempt is due. The pause between attempts
 * doubles. */
#pragma once

#include "client/ipc/connection.h"

enum {
    RECONNECT_LONGEST_PAUSE_MS = 1000
};

struct reconnect {
    struct connection connection;
    char *path;
    int poller; /* an epoll of the socket and the timer */
    int timer;
    unsigned pause_ms;
};

/* Call reconnect_free() even after a failure. It leaves the epoll's contents alone, so a forked child may call it. */
int reconnect_init(struct reconnect *reconnect);
void reconnect_free(struct reconnect *reconnect);

/* Adds the open connection to the poller. */
int reconnect_watch(struct reconnect *reconnect);

/* Closes the connection and stops the timer. The second then sets the timer for the next attempt. */
void reconnect_stop(struct reconnect *reconnect);
void reconnect_later(struct reconnect *reconnect);

/* Connects and sends Hello. After a failure, call one of the two above. */
int reconnect_attempt(struct reconnect *reconnect);

/* Makes the next pause the shortest again. */
void reconnect_succeeded(struct reconnect *reconnect);

/* While connected, the owner may use the timer as a timeout. 0 stops it. */
void reconnect_set_timer(struct reconnect *reconnect, unsigned milliseconds);
bool reconnect_timer_has_fired(const struct reconnect *reconnect);
