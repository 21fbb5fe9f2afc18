/* What a peer has yet to read. Sending is declared in peer.h. */
#pragma once

#include "daemon/ipc/connection.h"

void outbox_on_writable(evutil_socket_t fd, short what, void *peer);
void outbox_clear(struct peer *peer);

/* Descriptors that were sent may still lie in the peer's socket, where they count against the daemon's own limit. */
bool outbox_has_files_in_flight(struct peer *peer);
