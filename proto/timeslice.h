/* Between the daemon and a worker whose time it slices: two named pipes, so that the next daemon can take them up.
 * A worker outlives an upgrade, so none of this may change. */
#pragma once

#include <stdint.h>

enum {
    TIMESLICE_COMMANDS_FD = 6,
    TIMESLICE_REPORTS_FD = 7,
};

/* A worker starts paused. */
struct timeslice_command {
    uint64_t serial; /* never used twice in a boot */
    uint64_t run;
};

/* Sent whenever either changes. */
struct timeslice_report {
    uint64_t obeyed; /* the serial of the last order */
    uint64_t busy;
};
