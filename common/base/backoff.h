/* Polling for what the kernel offers no event for. The pause starts at 1 ms and doubles. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct backoff {
    uint64_t deadline;
    int pause_ms, longest_pause_ms;
};

struct backoff backoff_start(uint64_t timeout_ms, int longest_pause_ms);

/* Sleeps for the next pause. Once the time is up it returns false at once. */
bool backoff_wait(struct backoff *backoff);
