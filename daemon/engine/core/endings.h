/* Keeps the ends of leases for their users to see later, across restarts too. daemon/state/ending.h has the data. */
#pragma once

#include "daemon/engine/core/engine.h"

/* The lease has ended without its user's doing, so they may not know. */
bool lease_ended_unasked(const struct lease *lease);

void ending_keep(const struct lease *lease);

/* The user has seen all of theirs. */
void endings_forget(struct state *state, uid_t uid);
