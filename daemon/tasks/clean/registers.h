/* Cleans a device's LDS and registers: with the kernel's cleaner shader where that works, and else with our own scrub
 * shader. A clean during which the GPU was reset fails with -ECANCELED. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/gpu/context.h"
#include "daemon/tasks/common/target.h"

struct registers_result {
    bool cleaned;
    uint64_t exempt_opens; /* the gate's count before the clean, or EXEMPT_OPENS_UNKNOWN */
    unsigned residents;    /* processes that had the device open meanwhile */
    bool scrub_unsupported;
    char failure[240]; /* why a device with no fence was not cleaned, which is no error */
};

int registers_clean(const struct target *target, struct registers_result *result, struct error *error);

/* The same while tenants have the device, so it counts no residents. */
int registers_clean_among_tenants(const struct target *target, struct error *error);

/* Opens a context, by which context_check_no_reset can later tell that a reset has spoilt a clean. */
int clean_watch_for_reset(const struct target *target, struct context *context, struct error *error);

/* After a try that gave `result`. Where another try is called for, this first waits for the reset to end. */
bool clean_is_worth_repeating(const struct target *target, int result, int tries);
