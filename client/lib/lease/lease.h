/* A lease's life, and the calls that wait. There is no thread: whichever caller holds the lock reads from the daemon,
 * and wakes the others. The public calls are in gpuvalet.h; these serve the broker, and take the lock themselves. */
#pragma once

#include "client/lib/lease/resources.h"
#include "client/lib/lease/waiter.h"

/* Follows an active lease, on a socket that is attached to it (which this consumes) or, with -1, on a new one. */
int lease_adopt(const struct lease_key *key, int socket, struct gpuvalet_lease **lease);

/* The socket of an active brokered lease's worker, which stays the lease's, or a negative errno with a message. */
int lease_worker_socket(struct gpuvalet_lease *lease);

/* Sleeps until `fd`, which may be -1, is readable, an event comes, or the deadline, but may return sooner. Fails if the
 * lease had ended, and with -EINTR. */
int lease_sleep(struct gpuvalet_lease *lease, struct lease_waiter *waiter, int fd, uint64_t deadline);
