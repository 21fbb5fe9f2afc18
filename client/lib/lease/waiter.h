/* One call's wait, which may sleep many times and costs nothing before the first. Each sleep also watches the lease's
 * connection to the daemon. */
#pragma once

#include "client/lib/lease/state.h"

#include <signal.h>

struct lease_waiter {
    bool interruptible; /* by a signal's handler */
    bool begun;
    int wake; /* an eventfd by which other threads wake this one; without one to be had it is -1, and sleeps are short
               */
    sigset_t signals; /* the thread's own mask. Between the sleeps of an interruptible wait all are blocked */
};

#define LEASE_WAITER(name, is_interruptible) \
    __attribute__((cleanup(lease_waiter_end))) struct lease_waiter name = {.interruptible = (is_interruptible)}

/* The first sleep does this itself. */
void lease_waiter_begin(struct lease_waiter *waiter);
void lease_waiter_end(struct lease_waiter *waiter);

/* Needs the lease's lock, and drops it meanwhile. `also` is one more descriptor to watch, or -1. Fails only with
 * -EINTR. */
int lease_waiter_sleep(struct gpuvalet_lease *lease, struct lease_waiter *waiter, int also, int timeout_ms);
