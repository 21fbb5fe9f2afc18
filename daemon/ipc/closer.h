/* Closes connections. One may hold a descriptor that its client sent, and the last close of a lingering socket takes as
 * long as its owner likes; but not in a process that is exiting, so such a connection is given to one. */
#pragma once

#include "daemon/daemon.h"

void close_connection(struct server *server, int fd);
void closer_free(struct server *server);
