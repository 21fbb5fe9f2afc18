/* Keeps a lease attached to the daemon: reads its events, sends the pending call, and after a restart of the daemon
 * reconnects and attaches again. Nothing here blocks, and every function needs the lease's lock. */
#pragma once

#include "client/lib/lease/state.h"

/* Carries on with the lease's open, idle connection, or starts to make one. */
void link_begin(struct gpuvalet_lease *lease);

/* Does all that can be done without waiting. */
void link_advance(struct gpuvalet_lease *lease);

void link_close(struct gpuvalet_lease *lease);
