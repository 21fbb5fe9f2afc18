/* Adoption: a user who was on a device before its fence went up reserves it where they stand. Their processes go on, so
 * nothing is cleaned, and the device stays as dirty as it was until the hand-over that follows. */
#pragma once

#include "daemon/policy/model/model.h"

/* Chooses devices whose holders are all the tenant's. False if the request cannot be served from those alone. */
bool adoption_pick(const struct policy *policy, const struct request *request, struct device_set *picked);
