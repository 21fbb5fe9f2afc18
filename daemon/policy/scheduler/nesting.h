/* Places a request inside its tenant's reservations. Jobs take turns there, one on each device unless they are shared.
 * Other leases start at once, on the devices that have the fewest. */
#pragma once

#include "daemon/policy/model/model.h"

enum nesting {
    NESTING_NONE,   /* the request waits like any other */
    NESTING_FITS,   /* `devices` and the lease's outer_id are set */
    NESTING_QUEUES, /* it is a job that belongs on the reservation's waitlist */
    NESTING_REFUSED /* `refusal` says why */
};

enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal);

/* Admits or refuses at most one of the jobs that wait inside reservations. If so it returns true, and has set
 * `schedule_due` for another pass. */
bool offer_reserved_devices(struct policy *policy);
