#include "common/base/deadline.h"

#include <limits.h>
#include <time.h>

static uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t deadline_after(uint64_t milliseconds)
{
    uint64_t now = now_ms();

    return milliseconds > DEADLINE_NEVER - now ? DEADLINE_NEVER : now + milliseconds;
}

int deadline_left(uint64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;

    uint64_t now = now_ms();
    if (deadline <= now)
        return 0;
    return deadline - now > INT_MAX ? INT_MAX : (int)(deadline - now);
}
