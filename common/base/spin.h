/* A short busy wait, for what usually comes sooner than a sleep would end. */
#pragma once

#include "common/base/clock.h"

#include <stdbool.h>
#include <stdint.h>

/* One turn of the wait. False once `until_ns` has come. */
static inline bool spin(uint64_t until_ns)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return monotonic_ns() < until_ns;
}
