/* A short busy wait, for what usually comes sooner than a sleep would end. */
#pragma once

#include "common/base/clock.h"

#include <stdbool.h>
#include <stdint.h>

static inline void spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One turn of the wait. False once `until_ns` has come. */
static inline bool spin(uint64_t until_ns)
{
    spin_pause();
    return monotonic_ns() < until_ns;
}
