/* Turns what a discovery has found into GPU slots and devices, and tells the policy which devices there are. */
#pragma once

#include "common/base/error.h"
#include "daemon/engine/core/engine.h"
#include "daemon/tasks/machine/findings.h"

/* The first call also restores the stored leases and sets the policy running. `gate_was_down` says that there has been
 * a time without the gate since they were stored. */
int inventory_apply(struct engine *engine, const struct findings *findings, bool gate_was_down, struct error *error);
