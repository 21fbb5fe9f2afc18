/* A lease's life, and the calls that wait. There is no thread: whichever caller holds the lock reads from the daemon,
 * and wakes the others. The public calls are in gpuvalet.h; these serve the broker, and take the lock themselves. */
#pragma once

#include "client/lib/lease/state.h"

/* Follows an active lease, on a socket that is attached to it (which this consumes) or, with -1, on a new one. */
int lease_adopt(const struct lease_key *key, int socket, struct gpuvalet_lease **lease);

/* The socket of an active brokered lease's worker, which stays the lease's, or a negative errno with a message. */
int lease_worker_socket(struct gpuvalet_lease *lease);

/* A new eventfd for lease_sleep(), by which other threads wake the sleeper, or a negative errno with a message. */
int lease_open_wake_fd(void);

/* Sleeps until `fd`, which may be -1, is readable, an event comes, or the deadline. Fails if the lease had ended. */
int lease_sleep(struct gpuvalet_lease *lease, int wake, int fd, uint64_t deadline);

void lease_add_resource(struct gpuvalet_lease *lease, struct lease_resource *resource, void *object,
                        void (*abandon)(void *object));
void lease_remove_resource(struct gpuvalet_lease *lease, struct lease_resource *resource);
