/* Writes devices, leases, pods and logins to the state file, so that they outlive the daemon. Each has one record,
 * which it gets at its first write. These return a negative errno when the file system is full. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/state/ending.h"
#include "daemon/state/lease.h"
#include "daemon/state/login.h"

int record_device(struct state *state, struct device *device);
int record_lease(struct state *state, struct lease *lease);
int record_pod(struct state *state, const struct lease *lease, struct pod *pod);
int record_login(struct state *state, struct login *login);
int record_ending(struct state *state, struct ending *ending);
int record_exempt_cgroups(struct state *state, struct exempt_cgroups *cgroups);
void record_drop(struct state *state, unsigned *record);
