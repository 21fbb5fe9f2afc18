/* Gives freed memory back only once the GPU has finished the work that was submitted before the free. The library
 * cannot tell which addresses a kernel uses, so that means the work of all of the lease's queues. Until then neither
 * the memory nor its address goes to another buffer. No thread watches for that moment: the lease's next allocation or
 * free finds it.
 *
 * A kernel may run for ever. So when memory is short, what only stalled queues hold up is released early, without its
 * address. A queue is stalled from when a wait here has given up on it until it moves. */
#pragma once

#include "client/lib/broker/broker.h"

/* With `early`, a queue may still use the address, which must go to no other buffer. */
typedef void retire_release(struct gpuvalet_lease *lease, uint64_t what, bool early);

/* `release` gets `what`, at once or in a later call of this file, with no lock held. It never comes if the lease is
 * freed first. */
void retire(struct gpuvalet_lease *lease, retire_release *release, uint64_t what);

/* Releases what is no longer in use. */
void retire_collect(struct gpuvalet_lease *lease);

/* Waits for what has been submitted to SDMA queues so far. Fails with -EBUSY if one is stalled. */
int retire_await_copies(struct gpuvalet_lease *lease);

/* broker_call_with(), for a request that takes memory. While memory is short and some is retired, it waits for that. */
int retire_call(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                struct worker_reply *reply);

/* The same, but it waits for no queue. */
int retire_call_nonblocking(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                            struct worker_reply *reply);
