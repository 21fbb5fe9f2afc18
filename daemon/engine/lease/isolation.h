/* Brings a device's enforce_isolation into line with the policy's wish, between leases or at an admin's order. */
#pragma once

#include "daemon/state/device.h"

void isolation_apply(struct device *device);
