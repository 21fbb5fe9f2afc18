/* Who is at the other end of a connection, and against whose account they count. */
#pragma once

#include "daemon/ipc/connection.h"

/* Fills in the peer's process and credentials. -ESRCH or -EINVAL when the process has exited. */
int identity_read(struct peer *peer);

/* NULL when out of memory. It may give another account once the first one's `range_owner` is known. */
struct account *identity_account(struct peer *peer);
