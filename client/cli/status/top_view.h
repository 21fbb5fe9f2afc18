/* What `top` shows, as lines that fit the terminal. */
#pragma once

#include "client/cli/status/timeline.h"

/* Scratch strings, safe and coloured, in an array that the caller frees. */
struct lines {
    const char **text;
    size_t count;
};

enum {
    TOP_HEADING_LINES = 2
};

void lines_add(struct lines *lines, const char *text);

/* The heading, then the GPUs, the waitlist and the warnings. */
struct lines top_view(const Wire__Status *status, const struct timeline *timeline, uint64_t span_ms, size_t columns);
