/* The GPU's own doorbell page. No other tenant gets the GPU while it is mapped, so a thread unmaps it as soon as the
 * worker has gone, however busy the program is. */
#pragma once

#include "proto/ring/doorbell.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

struct direct_doorbell {
    uint64_t *page; /* NULL for none */
    int worker_socket;
    int stop;
    pid_t owner;
    pthread_t thread;
};

/* `doorbell` must not move. `worker_socket` hangs up when the worker goes, and stays open until the doorbell is closed.
 * After a failure `page` is NULL, and the relay serves. */
void direct_doorbell_open(struct direct_doorbell *doorbell, int dmabuf, int worker_socket);

/* Also in a forked child, which has neither the page nor the thread. */
void direct_doorbell_close(struct direct_doorbell *doorbell);

static inline void direct_doorbell_ring(const struct direct_doorbell *doorbell, uint64_t value)
{
    doorbell_barrier();
    __atomic_store_n(doorbell->page, value, __ATOMIC_RELEASE);
}
