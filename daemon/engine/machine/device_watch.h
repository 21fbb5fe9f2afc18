/* Hears from the kernel, so that nothing polls: devices that come and go, and opens and closes of nodes. */
#pragma once

#include "daemon/daemon.h"

int device_watch_open(struct server *server, struct error *error);
void device_watch_close(struct server *server);

/* Listens for opens and closes only while some device waits for them. */
void device_watch_update(struct server *server);

/* /dev/dri may have been made anew. */
void device_watch_renew(struct server *server);

void device_watch_refresh_in(struct server *server, uint64_t delay_ms);
