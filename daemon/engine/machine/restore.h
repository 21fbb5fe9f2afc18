/* After a restart: gives the policy the leases that an earlier daemon stored, and the gate exactly their rules. */
#pragma once

#include "common/base/error.h"
#include "daemon/engine/core/engine.h"

/* Once the policy knows the devices, and before it is resumed. */
int restore_leases(struct engine *engine, struct error *error);
