/* Which user a client counts as. A subordinate uid counts as its owner, and root in a container as CONTAINED_ROOT. */
#pragma once

#include "daemon/ipc/caller.h"
#include "daemon/state/user.h"

/* Also completes the caller's credentials. NULL when out of memory. It may give another user once the first one's
 * `range_owner` is known. */
struct user *identity_find_user(struct state *state, struct caller *caller);
