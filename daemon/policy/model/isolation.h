/* Whether a device's enforce_isolation should be on. Tenants who share the device come first, then an admin's
 * command, then the configuration. */
#pragma once

#include "daemon/policy/model/model.h"

enum isolation_target {
    TARGET_UNCHANGED, /* as it is */
    TARGET_ON,
    TARGET_OFF
};

/* An admin's command, else the configuration's rule. */
enum isolation_rule device_isolation_rule(const struct policy_device *device);
enum isolation_target device_isolation_target(const struct policy *policy, const struct policy_device *device);
