/* What has happened since the daemon started, for `gpuvalet metrics`. The audit counts what it reports. */
#pragma once

#include "daemon/policy/policy.h"
#include "proto/arena.h"
#include "proto/gpuvalet.pb-c.h"

enum {
    CLEAN_RESULTS = 5,
    REFUSAL_KINDS = REFUSED_DENIED + 1
};

struct counters {
    uint64_t since;
    uint64_t refusals[REFUSAL_KINDS];
    struct device_counters {
        uint64_t grants;
        uint64_t quarantines;
        uint64_t cleans[CLEAN_RESULTS];
    } devices[DEVICE_SLOTS];
};

/* `result` is the journal's word for it, or "failed". */
void counters_add_clean(struct counters *counters, unsigned slot, const char *result);

/* Adds them to a status that lists the policy's devices. */
void counters_describe(struct arena *arena, const struct counters *counters, const struct policy *policy,
                       Wire__Status *status);
