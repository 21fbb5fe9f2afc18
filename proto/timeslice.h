/* Between the daemon and a worker whose time it slices: two named pipes, so that the next daemon can take them up.
 * A worker outlives an upgrade, so none of this may change. */
#pragma once

#include <stdint.h>

enum {
    PACE_ORDERS_FD = 6,
    PACE_REPORTS_FD = 7,
};

/* A worker starts paused. */
struct pace_order {
    uint64_t serial; /* never used twice in a boot */
    uint64_t run;
};

/* Sent whenever either changes. */
struct pace_report {
    uint64_t obeyed; /* the serial of the last order */
    uint64_t busy;
};
