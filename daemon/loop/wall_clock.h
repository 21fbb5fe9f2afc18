/* Leases run on while the host is suspended, but the event loop's timers stand still. This sets them again. */
#pragma once

#include "daemon/daemon.h"

int clock_watch_open(struct server *server);
void clock_watch_close(struct server *server);
