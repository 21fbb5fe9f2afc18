/* A lease's rules at the gate. */
#pragma once

#include "common/base/error.h"
#include "daemon/state/lease.h"

int access_allow(struct lease *lease, struct error *error);

/* If the gate cannot be closed, this stops the daemon: no hand-over may go on past an open gate. */
void access_revoke(struct lease *lease);

/* Inside a confined cgroup only its own rules count. Opening the gate confines a lease's cgroups, and closing it leaves
 * them so, until their processes have been ended. A cgroup that another lease needs confined stays so. */
int access_confine(const struct lease *lease);
void access_unconfine(const struct lease *lease);

/* Takes away the lease's rules for one of its cgroups, which is about to be dropped from it. */
void access_forget_cgroup(struct lease *lease, uint64_t id);
