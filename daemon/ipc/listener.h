/* The socket that clients connect to: systemd's, or one of our own. */
#pragma once

#include "daemon/daemon.h"

/* Clients can connect from here on, and are served from listener_start on. */
int listener_open(struct server *server, struct error *error);
void listener_start(struct server *server);

/* For the clients of a daemon that fails before it serves. Starting takes it back. */
void listener_leave_word(const struct server *server, const char *failure);

/* After a start that failed. Under socket activation each waiting client would start the daemon again at once, until
 * systemd closed the socket for good; so this blocks for a second, and tells those who connect. */
void listener_turn_away(const struct server *server);
void listener_close(struct server *server);
