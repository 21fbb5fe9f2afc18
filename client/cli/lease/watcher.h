/* `run` becomes its command, so a detached process, the watcher, prints the lease's notices and why it ended. */
#pragma once

/* Call before asking for the lease, so that the watcher stays outside the job's cgroup. Returns a socket for
 * gpuvalet_lease_send(), or a negative errno. The watcher exits with the calling process. */
int watcher_start(void);
