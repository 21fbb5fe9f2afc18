/* Backfill lends a free device that is held for one request to a later request with a time limit. The loan, its grace
 * period and its hand-over all end before the first request could start. */
#pragma once

#include "daemon/policy/model/model.h"

/* The held devices that can be lent, in one pass of the scheduler. Only the first two fields need to start zeroed. */
struct gaps {
    struct device_set devices;
    uint64_t longest; /* the longest duration that fits any of them */
    uint64_t ends_by[DEVICE_SLOTS];
};

/* Those free devices are now held for `lease`. */
void gaps_add(const struct policy *policy, struct gaps *gaps, const struct policy_lease *lease,
              const struct device_set *held);

/* Some waiting request may be short enough. */
bool gaps_may_be_filled(const struct policy *policy, const struct gaps *gaps);

/* The first notes that no waiting request fits these gaps, and the second says whether that still holds for all but the
 * newest. */
void gaps_note_tried(struct policy *policy, const struct gaps *gaps);
bool gaps_were_tried(const struct policy *policy, const struct gaps *gaps);

/* The devices that the request may borrow, if they suit it. */
struct device_set gaps_open_to(const struct policy *policy, const struct gaps *gaps, const struct request *request);

/* The terms for a lease of these devices; all 0 if none of them is borrowed. */
struct backfill gaps_terms(const struct policy *policy, const struct gaps *gaps, const struct device_set *devices);
