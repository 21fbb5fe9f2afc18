/* Whether a scheduler can count on a device. One that is leased, being handed over or being cleaned comes free by
 * itself. Each of these gives false, or fills in a sentence on what is wrong, which is not yet safe to print. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#include <stdbool.h>

struct device_trouble {
    char text[640];
};

/* It is quarantined, occupied or offline. */
bool device_is_out_of_service(const Wire__Unit *device, struct device_trouble *trouble);

/* That, or a new tenant could not have it for another reason, such as a drain that waits for a lease to end. */
bool device_is_unavailable(const Wire__Unit *device, struct device_trouble *trouble);
