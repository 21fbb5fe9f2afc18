/* What was done to a device before its present lease got it. */
#pragma once

#include "daemon/host/gpu/wipe.h"
#include "daemon/policy/model.h"
#include "proto/arena.h"
#include "proto/gpuvalet.pb-c.h"

struct wipe_record {
    struct wipe wipe;
    uint64_t stranded;
    uint64_t ended_at; /* since 1970; 0 when there has been none */
};

/* Bits, which are stored. */
enum shortfall {
    SHORT_OF_FENCE = 1,
    SHORT_OF_CLEAN = 2,
    SHORT_OF_CANARY = 4,
    SHORT_OF_WIPE = 8,
};

/* Times are since 1970, or 0. */
struct receipt {
    bool taken;
    enum cleaning_level cleaning;
    bool cleaning_off;
    uint64_t left_at, cleaned_at, verified_at;
    struct wipe_record wipe;
    bool vram_own;
    unsigned shortfalls;
};

struct station;
struct tenancy;

/* At the end of an admission. Leases that join this one, or run inside it, have the same. */
void receipt_take(struct station *station, const struct tenant *tenant);

/* For a lease that is or was active. */
Wire__Receipt *describe_receipt(struct arena *arena, const struct tenancy *tenancy);

/* NULL when there has been none. */
Wire__Wipe *describe_wipe(struct arena *arena, const struct wipe_record *record);
