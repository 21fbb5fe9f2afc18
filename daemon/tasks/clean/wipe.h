/* One wipe of a GPU's free VRAM and GDS, within a clean or an admission. It finds out who else is on the GPU, wipes
 * what it can reach, and judges whether that is enough for the device to pass on. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/gpu/verify_report.h"
#include "daemon/host/gpu/wipe.h"
#include "daemon/tasks/common/target.h"

struct wipe_plan {
    bool wanted;
    unsigned running; /* a bit for each other partition, by index, that the daemon knows to be in use */
    bool returning;   /* the device goes back to the tenant who had it last */
    bool strict;      /* the device may not pass on with another tenant's data in reach */
    enum allocation allocation;
    uint64_t instance; /* of the device; the daemon drops the result if that has changed */
};

struct wipe_result {
    unsigned running; /* the plan's, and the partitions that were found in use */
    bool alone;
    uint64_t exempt_opens; /* the gate's count for the whole GPU before the wipe, or EXEMPT_OPENS_UNKNOWN */
    bool ran;
    struct wipe wipe;
    uint64_t stranded; /* bytes in use though nobody has the GPU open */
    enum allocation allocation;
    struct error failure;
};

/* Comes first, and sets `alone`. */
int wipe_find_neighbours(const struct target *target, const struct wipe_plan *plan, struct wipe_result *result,
                         struct error *error);

/* Fails if the device may not pass on as it is now: with -EBUSY when only a neighbour is in the way. */
int wipe_run(const struct target *target, const struct wipe_plan *plan, struct wipe_result *result,
             struct error *error);
