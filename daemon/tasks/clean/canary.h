/* Proof that a device's cleaning works. All of this blocks, and runs in a helper. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/host/holders/holders.h"
#include "proto/scrub_command.h"

/* sweeper.c. Runs a fresh worker on the device, and returns once its KFD context has gone. -EOPNOTSUPP where it cannot
 * run at all, and -EAGAIN when it did not reach all LDS and registers. */
int sweeper_run(const struct station *station, const struct holder_search *search, enum scrub_command mode,
                uint32_t pattern, struct scrub_counts *found, struct error *error);

struct canary {
    uint32_t pattern;
    bool lifted_isolation; /* it is off now, and the policy has yet to hear of that */
    struct finding finding;
    struct error marks_failure;
};

/* Before the clean: writes it, and looks for it as the control. False, with a finding, when that leaves no point in
 * looking again. */
bool canary_place(const struct station *station, const struct holder_search *search, struct canary *canary);

/* After the clean, which `cleaner` names. */
void canary_judge(const struct station *station, const struct holder_search *search, const char *cleaner,
                  struct canary *canary);

/* The same two for VRAM and GDS, around a wipe of the whole GPU. The second comes after canary_judge, and returns false
 * when the canary survived. */
void canary_place_marks(const struct holder_search *search, struct marks *marks, struct canary *canary);
bool canary_judge_marks(struct marks *marks, struct canary *canary);

/* With isolation on: one process leaves it, and the next looks for it. The hand-over's canary is the control. */
void canary_try_switch(const struct station *station, const struct holder_search *search, struct finding *finding);
