/* Answers status queries, and keeps those who follow up to date. */
#pragma once

#include "daemon/ipc/connection.h"

struct status_feed {
    LIST_HEAD(, peer) followers;
    struct event changed;
    bool pending;
    struct event patience;
    bool surveying, survey_wanted;
    bool survey_is_slow;
    uint64_t surveyed_tick; /* when the last finished survey began */
};

int status_feed_open(struct server *server);
void status_feed_close(struct server *server);

void on_status(struct peer *peer, const Wire__Request *request);
void status_changed(struct server *server);
void status_wake_followers(struct server *server);

/* survey.c: looks at what no event tells us, and wakes no GPU. */
void survey_start(struct server *server);
void survey_on_patience(evutil_socket_t fd, short what, void *server);

/* warnings.c: calls `say` with each thing that an admin should know of this host. */
void warnings_list(const struct server *server, void (*say)(const char *text, void *context), void *context);
