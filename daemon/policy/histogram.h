/* How long a unit's hand-overs have taken since the daemon started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    TALLY_BUCKETS = 13
};

/* The longest hand-over that each bucket takes, in milliseconds. */
extern const uint64_t tally_bounds[TALLY_BUCKETS];

struct tally {
    bool timing;
    uint64_t began;
    uint64_t handovers;
    uint64_t total_time;
    uint64_t within[TALLY_BUCKETS]; /* each includes those before it */
};
