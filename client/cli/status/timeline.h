/* What each device was doing when, for `top`. It starts at the beginning of the state that `top` first saw, and keeps
 * every change since. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#define TIMELINE_LONGEST_MS (7ULL * 24 * 60 * 60 * 1000)
#define TIMELINE_LEGEND "a-z lease of that user  . free  ~ hand-over  ! quarantined  ? occupied  _ off"

struct timeline {
    struct track *tracks;
    size_t count;
};

void timeline_record(struct timeline *timeline, const Wire__Status *status, uint64_t now_ms);

/* A scratch string of so many cells, coloured, that ends now. */
const char *timeline_draw(const struct timeline *timeline, const Wire__Unit *device, uint64_t now_ms, uint64_t span_ms,
                          size_t cells);

void timeline_free(struct timeline *timeline);
