/* `run` becomes its command, so a detached process tells the tenant of notices and of the lease's end. */
#pragma once

#include "client/lib/lease/lease.h"

/* Call before asking for the lease, so that the watcher stays outside the job's cgroup. Returns the channel to it, or
 * a negative errno. The watcher exits with the calling process. */
int watcher_start(void);

/* Passes the lease's connection on. The caller must not read from it again. */
int watcher_hand_over(int channel, const struct gpuvalet_lease *lease);
