/* What a canary or a probe has found out about a GPU and its driver. The numbers of these enums are stored. */
#pragma once

#include "daemon/host/gpu/vram_canary.h"
#include "proto/scrub_command.h"

enum verify_result {
    VERIFY_UNTRIED,
    VERIFY_PASSED,
    VERIFY_INCONCLUSIVE, /* the control found too little, or the canary could not run */
    VERIFY_FAILED,       /* the canary survived the clean */
    VERIFY_NO_SCRUB,     /* the scrub shader cannot do its work here */
};

struct verify_report {
    enum verify_result result;
    char detail[320];

    /* The control: how much of the canary was found before the clean. */
    struct scrub_counts control;
    struct vram_canary_found marks_control;
};

/* What the kernel does with VRAM that it hands out. */
enum allocation {
    ALLOCATION_UNKNOWN,
    ALLOCATION_CLEARS,
    ALLOCATION_LEAKS,
};

/* Whether KFD can give a process another's buffer for its own. */
enum handles {
    HANDLES_UNKNOWN,
    HANDLES_SAFE,
    HANDLES_FAULTY,
};
