/* Questions about the stable power state. It belongs to a physical GPU, so all partitions of a GPU have one holder
 * between them. */
#pragma once

#include "daemon/policy/model/model.h"

/* The lease's admission saves this device's power level, so that the hand-over can undo what the tenant's profiler
 * leaves. */
bool lease_remembers_power(const struct policy *policy, const struct policy_lease *lease, unsigned slot);

/* No lease holds the power state of this device's GPU, and no hand-over is putting its level back. */
bool power_is_free(const struct policy *policy, unsigned slot);

/* power_is_free for each device, with a refusal that the request's tenant may read. */
bool power_available(const struct policy *policy, const struct request *request, const struct device_set *devices,
                     struct refusal *refusal);
