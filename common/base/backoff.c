#include "common/base/backoff.h"

#include "common/base/deadline.h"

#include <assert.h>
#include <poll.h>
#include <stddef.h>
#include <sys/param.h>

struct backoff backoff_start(uint64_t timeout_ms, int longest_pause_ms)
{
    assert(longest_pause_ms > 0);
    return (struct backoff){deadline_after(timeout_ms), 1, longest_pause_ms};
}

bool backoff_wait(struct backoff *backoff)
{
    if (deadline_left(backoff->deadline) == 0)
        return false;
    poll(NULL, 0, backoff->pause_ms);
    backoff->pause_ms = MIN(backoff->pause_ms * 2, backoff->longest_pause_ms);
    return true;
}
