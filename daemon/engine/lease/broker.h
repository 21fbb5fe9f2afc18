/* Starts a brokered lease's worker: the process that opens /dev/kfd in the client's place. The worker outlives the
 * daemon. Its client's end of the socket is left in the lease, to be sent with the grant. */
#pragma once

#include "daemon/state/lease.h"

/* `done` comes exactly once, perhaps before this returns; its `failure` is NULL once the worker is ready. */
void broker_start_worker(struct lease *lease, void (*done)(struct lease *lease, const char *failure));
