/* Offers the free devices to the waiting requests. Owners take turns, and each owner's requests keep their order. A
 * request that cannot be served yet holds the free devices that it could use, so a large request is never starved.
 * A request whose client is stopped is passed over. */
#pragma once

#include "daemon/policy/model/model.h"

/* Admits or refuses at most one request, and then sets `schedule_due` for another pass. */
void offer_devices(struct policy *policy);
