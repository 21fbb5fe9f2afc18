/* What was done to a device before its present lease got it. Times are since 1970, or 0. */
#pragma once

#include "daemon/host/gpu/wipe.h"
#include "daemon/policy/policy.h"

struct wipe_record {
    struct wipe wipe;
    uint64_t stranded; /* bytes in use though nobody had the GPU open */
    uint64_t ended_at; /* 0 when there has been no wipe */
};

/* Bits, which are stored. */
enum shortfall {
    SHORT_OF_FENCE = 1,
    SHORT_OF_CLEAN = 2,
    SHORT_OF_CANARY = 4,
    SHORT_OF_WIPE = 8,
    SHORT_OF_HANDOVER = 16, /* the device was adopted */
};

struct receipt {
    bool taken;
    enum cleaning_level cleaning;
    bool cleaning_off;
    uint64_t left_at, cleaned_at, verified_at;
    struct wipe_record wipe;
    bool vram_own; /* VRAM was not wiped, as it held only this tenant's data */
    unsigned shortfalls;
};
