/* Replaces an active lease's worker, whose KFD context is of no more use after a fault. The lease stays as it is, so
 * the GPU changes no tenant and needs no cleaning. If the old worker's queues will not go, or no new worker starts, the
 * lease ends, and the hand-over deals with what is left.
 *
 * While `restarting_worker` is set, a worker's exit does not end the lease. That is stored, and after a restart of the
 * daemon the client asks again. */
#pragma once

#include "daemon/state/lease.h"

/* Does nothing if a restart is under way, or its socket has not been taken. */
void worker_restart_begin(struct lease *lease);

/* The client's end of the new worker's socket, or -EAGAIN before that worker is ready. */
int worker_restart_take_socket(struct lease *lease);
