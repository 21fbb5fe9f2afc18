/* A device's way from one tenant to the next: evicting, watching for holders, cleaning, idle. A step that fails
 * quarantines the device until an admin cleans it. */
#pragma once

#include "daemon/policy/model/model.h"

/* Every change of step goes through here. It cancels the actions of the last step, and outdates their results. */
void device_enter(struct policy *policy, struct policy_device *device, enum device_step step, const char *reason);

/* For a device that has no lease. */
void device_start_handover(struct policy *policy, struct policy_device *device);

/* A scrub counts only while the rules accept it and it is thought to work. Call when either may have changed. */
void device_review_scrub(struct policy_device *device);
