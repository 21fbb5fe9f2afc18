/* Keeps each device's enforce_isolation as model/isolation.h wants it, with one DEVICE_ISOLATE under way at a time. */
#pragma once

#include "daemon/policy/model/model.h"

/* Queues DEVICE_ISOLATE if `isolation_due`, but not during an admission, which sets isolation itself. */
void isolation_settle(struct policy *policy, struct policy_device *device);
