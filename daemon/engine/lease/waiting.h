/* Carries out the policy's actions that concern waiting: the check of a waiting client, and the notices. */
#pragma once

#include "daemon/engine/core/engine.h"

void waiting_check_client(struct lease *lease);
void waiting_tell_holder(struct lease *lease);
void waiting_tell_outside(struct lease *lease);
