/* Which devices serve a request whose kernels are to use plain malloc memory. Any device serves a request that does
 * not ask for it. */
#pragma once

#include "daemon/policy/model/model.h"

bool device_suits_memory(const struct policy *policy, const struct request *request, unsigned slot,
                         struct refusal *refusal);
