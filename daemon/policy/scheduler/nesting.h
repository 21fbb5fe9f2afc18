/* Places a request inside its tenant's reservations, where it need not wait. */
#pragma once

#include "daemon/policy/model/model.h"

enum nesting {
    NESTING_NONE,   /* the request waits like any other */
    NESTING_FITS,   /* `devices` and the lease's outer_id are set */
    NESTING_REFUSED /* `refusal` says why */
};

enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal);
