/* What canaries and probes have shown of one GPU's cleaning. It holds for all of the GPU's partitions, which share
 * their firmware, and only for one device, firmware and kernel. */
#pragma once

#include "daemon/host/gpu/verify_report.h"
#include "daemon/policy/policy.h"

/* Stored with a report. It goes up when the canary or the scrub reaches further than before. */
enum {
    CANARY_VERSION = 2
};

struct verification {
    char subject[160]; /* the device, firmware and kernel that it holds for */
    struct verify_report report;
    uint64_t runs;
    uint64_t verified_at; /* since 1970, or 0 */
    bool stale;           /* the firmware has started afresh since the last canary */
    bool switch_cleans;   /* a canary has died at enforce_isolation's switch between processes */
    enum allocation allocation;
    enum handles handles;
};

/* Forgets what was shown of anything but this GPU as it is now. */
void verification_check_subject(struct verification *verification, const struct gpu *gpu);

/* Sets the cleaning level, its remark, and what is unproven. `facts->verify` must be set. */
void verification_fill_facts(const struct verification *verification, const struct gpu *gpu,
                             struct device_facts *facts);

static inline bool verify_result_is_failure(enum verify_result result)
{
    return result == VERIFY_FAILED || result == VERIFY_NO_SCRUB;
}
