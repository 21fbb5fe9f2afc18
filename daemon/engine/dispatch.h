/* Carries out the policy's actions, each by the part of the engine that is named in dispatch.c's two tables. */
#pragma once

#include "daemon/engine/core/engine.h"

/* After each event: does all that has become due, until nothing is. */
void dispatch_actions(struct engine *engine);

/* Brings the positions of all waiting leases up to date now. */
void dispatch_positions(struct engine *engine);
