/* Whether a device's enforce_isolation should be on. Tenants who share the device come first, then an admin's
 * command, then the configuration. */
#pragma once

#include "daemon/policy/model/model.h"

enum isolation_wish {
    WISH_LEAVE, /* as it is */
    WISH_ON,
    WISH_OFF
};

/* An admin's command, else the configuration's rule. */
enum isolation_rule device_isolation_rule(const struct policy_device *device);
enum isolation_wish device_isolation_wish(const struct policy *policy, const struct policy_device *device);
