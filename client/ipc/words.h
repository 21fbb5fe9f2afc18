/* The schema's enumerations as people and scripts see them. A value from a newer daemon is "unknown". */
#pragma once

#include "proto/gpuvalet.pb-c.h"

enum {
    REPORT_VERSION = 1 /* of all JSON for scripts */
};

const char *device_mode_word(Wire__Unit__Mode mode);
const char *device_state_word(Wire__Unit__State state);
const char *device_cleaning_word(Wire__Unit__Cleaning cleaning);
const char *device_verification_word(const Wire__Unit *device);
const char *device_isolation_word(Wire__Unit__Isolation isolation);
const char *device_slicing_word(Wire__Unit__Slicing slicing);
const char *isolation_rule_word(Wire__IsolationRule rule);
const char *power_level_word(Wire__PowerLevel level);
const char *lease_kind_word(Wire__LeaseKind kind);
const char *lease_state_word(Wire__Lease__State state);
const char *lease_cause_word(Wire__Lease__Cause cause);
