/* Gives freed memory back only once the GPU has finished the work that was submitted before the free. The library
 * cannot tell which addresses a kernel uses, so that means the work of all of the lease's queues. Until then neither
 * the memory nor its address goes to another buffer. No thread watches for that moment: the lease's next allocation or
 * free finds it. */
#pragma once

#include "client/lib/broker/broker.h"

/* `release` gets `what`, at once or in a later call of this file, with no lock held. It never comes if the lease is
 * freed first. */
void retire(struct gpuvalet_lease *lease, void (*release)(struct gpuvalet_lease *lease, uint64_t what), uint64_t what);

/* Releases what is no longer in use. */
void retire_collect(struct gpuvalet_lease *lease);

/* Waits for the work that has been submitted so far. */
int retire_await_queues(struct gpuvalet_lease *lease);

/* broker_call_with(), for a request that takes memory. While memory is short and some is retired, it waits for that. */
int retire_call(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                struct worker_reply *reply);
