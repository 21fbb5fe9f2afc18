/* Reads what an earlier daemon stored. What cannot be read makes GPUs dirty, and ends nobody's processes. */
#pragma once

#include "common/base/error.h"
#include "daemon/state/state.h"

/* Makes the GPU slots, devices, leases and logins. The policy has not heard of them yet. */
int records_load(struct state *state, struct error *error);

/* Before the leases are restored: some of the state, or all of it, is gone. */
void records_note_loss(struct state *state);
