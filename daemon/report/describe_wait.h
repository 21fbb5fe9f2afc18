/* Says why a request waits. The texts are for the request's own tenant, so one in a container learns no other's name.
 */
#pragma once

#include "daemon/policy/policy.h"

struct wait_text {
    char text[2 * REASON_SIZE];
};

/* Who has the devices that it could use and until when, and why it gets none that is ready. It may be empty. */
struct wait_text describe_wait(const struct policy *policy, const struct policy_lease *lease);

/* What keeps it from a ready device, other than a request ahead in line; or empty. */
struct wait_text describe_wait_obstacle(const struct policy *policy, const struct policy_lease *lease);
