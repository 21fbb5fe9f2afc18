/* Receipts and wipes as wire messages. They point into the daemon's state, so use them at once, and only if the arena
 * is not exhausted. */
#pragma once

#include "daemon/state/lease.h"
#include "proto/arena.h"
#include "proto/gpuvalet.pb-c.h"

/* For a lease that is or was active. */
Wire__Receipt *describe_receipt(struct arena *arena, const struct state *state, const struct lease *lease);

/* NULL when there has been no wipe. */
Wire__Wipe *describe_wipe(struct arena *arena, const struct wipe_record *record);
