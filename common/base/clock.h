/* The three clocks. CLOCK_MONOTONIC stands still while the host is suspended, and is for waits. CLOCK_BOOTTIME goes on,
 * and is for leases. CLOCK_REALTIME is only for what people read. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t monotonic_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

static inline uint64_t monotonic_ms(void)
{
    return clock_ns(CLOCK_MONOTONIC) / 1000000;
}

static inline uint64_t boottime_ms(void)
{
    return clock_ns(CLOCK_BOOTTIME) / 1000000;
}

static inline uint64_t realtime_ms(void)
{
    return clock_ns(CLOCK_REALTIME) / 1000000;
}
