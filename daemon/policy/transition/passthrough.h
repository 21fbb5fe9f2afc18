/* A GPU under another driver than amdgpu. A virtual machine's lease outlasts the move and the return, and always has
 * all of its GPUs' devices, whatever partitions the driver makes. The hand-over after the return is booked to whoever
 * had the GPU meanwhile. */
#pragma once

#include "daemon/policy/policy.h"

/* Before the devices take their new facts: a GPU may return with other partitions than it left with. */
void passthrough_before_listing(struct policy *policy, const struct device_listing *listings, size_t count);

/* After the devices have changed, and after a restart. */
void passthrough_review(struct policy *policy);
