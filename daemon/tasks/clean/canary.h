/* A canary shows whether a device's cleaning works: a random pattern is written to LDS, registers and VRAM, found there
 * once as the control, and looked for again after the clean. A canary that cannot run fails nothing: its report says
 * why it is inconclusive. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/gpu/verify_report.h"
#include "daemon/tasks/common/target.h"

struct canary {
    uint32_t pattern;
    bool lifted_isolation; /* isolation is off now, and the daemon has yet to hear of that */
    struct verify_report report;
    struct error marks_failure;
};

/* Before the clean: writes the pattern and runs the control. False when there is no point in looking again.
 * Isolation would clean between the canary's two workers, so with `lifts_isolation` it is turned off first. */
bool canary_place(const struct target *target, bool lifts_isolation, struct canary *canary);

/* After the clean, which `cleaner` names. */
void canary_judge(const struct target *target, const char *cleaner, struct canary *canary);

/* The same two for VRAM and GDS, around a wipe of the whole GPU. The second comes after canary_judge, and returns false
 * when the canary survived. */
void canary_place_marks(const struct target *target, struct vram_canary *marks, struct canary *canary);
bool canary_judge_marks(struct vram_canary *marks, struct canary *canary);

/* With isolation on: one process writes the pattern, and the next looks for it. The hand-over's canary is the control.
 */
void canary_try_switch(const struct target *target, struct verify_report *report);
