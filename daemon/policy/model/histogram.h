/* How long a device's hand-overs have taken since the daemon started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    HISTOGRAM_BUCKETS = 13
};

/* The longest hand-over that each bucket takes, in milliseconds. */
extern const uint64_t histogram_bounds[HISTOGRAM_BUCKETS];

struct histogram {
    bool timing;
    uint64_t began;
    uint64_t handovers;
    uint64_t total_time;
    uint64_t within[HISTOGRAM_BUCKETS]; /* each bucket includes those before it */
};

void histogram_add(struct histogram *histogram, uint64_t time);
