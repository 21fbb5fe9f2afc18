/* Explains to a request that will wait no longer what it was waiting for. */
#pragma once

#include "daemon/policy/model/model.h"

struct refusal busy_refusal(const struct policy *policy, const struct policy_lease *lease);
