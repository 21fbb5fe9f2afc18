/* What holds a request back because of its own tenant. Such a request keeps no device from other tenants while it
 * waits. `refusal` may be NULL. */
#pragma once

#include "daemon/policy/model/model.h"

/* The user has been seen to keep a device open after its lease ended. */
bool tenant_is_blocked(const struct policy *policy, const struct request *request, struct refusal *refusal);

/* The user has not yet been seen to let go of a device, and so could be keeping it while collecting others. */
bool tenant_is_leaving(const struct policy *policy, const struct request *request);

/* The tenant is not blocked, and the request stays within MaxGPUs=. */
bool tenant_may_have_more(const struct policy *policy, const struct request *request, struct refusal *refusal);
