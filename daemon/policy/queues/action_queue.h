/* The actions that are due. Each is a bit on its lease or device, so queueing an action cannot fail, and queueing it
 * twice gives it once. */
#pragma once

#include "daemon/policy/model/action.h"

void device_due(struct policy *policy, struct policy_device *device, enum action_kind kind);
void lease_due(struct policy *policy, struct policy_lease *lease, enum action_kind kind);

/* Queues an operation, which is an action that the lease waits for. A lease has one at a time, so that its end never
 * races with its own set-up. */
void lease_operate(struct policy *policy, struct policy_lease *lease, enum action_kind kind);

/* False when nothing is due. */
bool action_queue_take(struct policy *policy, struct action *action);
