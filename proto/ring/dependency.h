/* One queue's wait, on the GPU, for a ticket of another. The waiting queue polls the low half of the other's counter,
 * and meanwhile keeps a note of that among its own pointers, from which the worker tells a wait from a hang. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    /* More than a ring holds. The low half of a ticket that is still to come is never further ahead of its counter. */
    DEPENDENCY_WINDOW = 1 << 18
};

/* The GPU writes `ticket`, then `queue`, and clears `queue` when the wait is over. Both are low halves. */
struct dependency_note {
    _Atomic uint32_t ticket, queue;
};

/* The arguments of the shader `await` too. */
struct dependency {
    uint64_t counter_address;
    uint64_t note_address;
    uint32_t ticket, queue;
    uint32_t counts_down; /* the counter is an AQL queue's, which holds the negated ticket */
};
