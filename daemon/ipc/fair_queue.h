/* Users take turns at the daemon, one request each, however many connections they have. The event loop polls between
 * two requests, so a flood delays another user by one request. */
#pragma once

#include "daemon/ipc/connection.h"

void turns_init(struct server *server);

/* The peer has something to read. peer_serve is called when its turn comes. */
void turn_join(struct peer *peer);
void turn_leave(struct peer *peer);
