/* The doorbell that a client gets. KFD's own can be mapped only by the process that owns the queue, so the client
 * writes to this shared page and the worker's relay passes the value on. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DOORBELL_UNRUNG UINT64_MAX /* 0 is a real value for some engines */

enum {
    DOORBELL_CAUSE_SIZE = 256
};

/* Each side stores its own word and then loads the other's, in sequentially consistent order. So either the relay
 * sees the new value before it sleeps, or the client sees that it must wake the relay. */
struct doorbell_page {
    _Atomic uint64_t value;
    _Atomic uint32_t skip_hdp_flush; /* set by a client whose VRAM only the GPU writes; stored before `value` */
    _Alignas(64) _Atomic uint32_t relay_asleep;
    _Alignas(64) _Atomic uint32_t failure; /* an errno, once the queue has stopped for good; stored after `cause` */
    char cause[DOORBELL_CAUSE_SIZE];
    uint64_t fault_address;        /* for EFAULT; stored before `failure` too */
    _Atomic uint32_t relay_thread; /* a robust futex, which the kernel marks when the worker is killed */
};

_Static_assert(offsetof(struct doorbell_page, skip_hdp_flush) == 8 &&
                   offsetof(struct doorbell_page, relay_asleep) == 64 && offsetof(struct doorbell_page, cause) == 132 &&
                   offsetof(struct doorbell_page, relay_thread) == 400,
               "the layout is part of the wire");

/* Orders this CPU's earlier writes, as a device sees them, before its next. */
static inline void doorbell_barrier(void)
{
#if defined(__aarch64__)
    __asm__ volatile("dmb osh" ::: "memory");
#endif
}

/* Makes a system call, on the eventfd `kick`, only when the relay sleeps. */
int doorbell_ring(struct doorbell_page *page, int kick, uint64_t value);

static inline bool doorbell_worker_has_gone(const struct doorbell_page *page)
{
    return atomic_load(&page->relay_thread) & FUTEX_OWNER_DIED;
}
