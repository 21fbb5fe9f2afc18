#include "common/base/deadline.h"

#include "common/base/clock.h"

#include <limits.h>

uint64_t deadline_after(uint64_t milliseconds)
{
    uint64_t now = monotonic_ms();

    return milliseconds > DEADLINE_NEVER - now ? DEADLINE_NEVER : now + milliseconds;
}

int deadline_left(uint64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;

    uint64_t now = monotonic_ms();
    if (deadline <= now)
        return 0;
    return deadline - now > INT_MAX ? INT_MAX : (int)(deadline - now);
}
