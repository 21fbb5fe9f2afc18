/* A lease's life: waiting, admitting, active, ending, gone. Each step queues an operation, and the event that
 * answers it takes the next step. A lease that ends during an operation is evicted once the operation has been
 * answered. */
#pragma once

#include "daemon/policy/model/model.h"

/* Gives the devices to a lease that is on no waitlist. */
void lease_admit(struct policy *policy, struct policy_lease *lease, const struct device_set *devices);

/* The last step of an admission. From here the devices may hold the tenant's data, whatever happens next. */
void lease_open(struct policy *policy, struct policy_lease *lease);

/* Call first in an event that answers an operation. False when the lease ended meanwhile. */
bool lease_operation_done(struct policy *policy, struct policy_lease *lease);

/* These end the lease with END_REFUSED. */
void lease_refuse(struct policy *policy, struct policy_lease *lease, const struct refusal *refusal);
void lease_refuse_as_busy(struct policy *policy, struct policy_lease *lease);
void lease_fail(struct policy *policy, struct policy_lease *lease, const char *failure);
