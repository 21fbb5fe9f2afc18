/* Time slicing between the daemon and a worker: the daemon sends commands to run or pause, and the worker reports back.
 * They use two named pipes, so that a restarted daemon can open them again. Workers outlive an upgrade, so the layouts
 * must not change. */
#pragma once

#include <stdint.h>

/* A worker starts paused. */
struct timeslice_command {
    uint64_t serial; /* never used twice in a boot */
    uint64_t run;
};

/* Sent whenever a field changes. */
struct timeslice_report {
    uint64_t obeyed; /* the serial of the last command that was carried out */
    uint64_t busy;
};
