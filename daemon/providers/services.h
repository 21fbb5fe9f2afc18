/* The leases of system services. Each Service= in the configuration has one, for as long as that line is there. */
#pragma once

#include "daemon/engine/core/engine.h"

/* After each discovery: makes the leases that are missing, and ends those no longer configured. */
void services_reconcile(struct engine *engine);

/* A service's lease is not yet in force, and soon may be: it is being admitted, or udev is still loading the driver. */
bool services_are_preparing(const struct engine *engine);
