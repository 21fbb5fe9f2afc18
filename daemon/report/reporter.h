/* Where the daemon's account of what has happened goes, beside the journal. */
#pragma once

#include "daemon/report/counters.h"
#include "daemon/report/history_feed.h"
#include "daemon/state/state.h"

struct reporter {
    const struct state *state;
    struct history_feed history;
    struct counters counters;
};
