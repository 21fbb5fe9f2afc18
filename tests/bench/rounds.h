/* Times contenders in short alternating rounds, so that whatever else the machine does falls on all alike. */
#pragma once

#include "common/base/spin.h"

#include <err.h>
#include <stddef.h>

struct contender {
    uint64_t (*sample)(void *state); /* does the thing once, and returns the nanoseconds that count */
    void *state;
    void (*begin_round)(void *state); /* optional */
};

struct plan {
    unsigned rounds;
    unsigned warm_up; /* samples thrown away at the start of each round */
    unsigned samples;
};

/* Prints a line for each contender: its median and its 99th percentile. */
void rounds_run(struct plan plan, const struct contender *contenders, size_t count);

/* To the nth of the CPUs that the first caller was allowed. */
void pin_thread(unsigned nth);

static inline long must(long result, const char *what)
{
    if (result < 0)
        err(1, "cannot %s", what);
    return result;
}

void *must_allocate(size_t size);
