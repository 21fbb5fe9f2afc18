/* A lease's rules at the gate. */
#pragma once

#include "common/base/error.h"
#include "daemon/state/lease.h"

int access_allow(struct lease *lease, struct error *error);

/* If the gate cannot be closed, this stops the daemon: no hand-over may go on past an open gate. */
void access_revoke(struct lease *lease);
