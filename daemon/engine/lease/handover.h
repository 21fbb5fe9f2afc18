/* A hand-over, from a lease's end to its devices' being ready for another tenant. The policy asks for each step in
 * turn, and quarantines a device at any step that fails:
 *
 *   1. access_revoke      close the gate; see access.h
 *   2. handover_announce  tell the client, the journal and the history
 *   3. handover_end_lease end the lease's processes, and put the power level back
 *   4. handover_scan      for each device: wait until it has no holder, and no work on the kernel's rings
 *   5. handover_clean     for each device: clean LDS and registers, with a canary and a wipe where those are due
 *
 * VRAM is otherwise left to the next grant, which knows whether it goes to another tenant. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/state/lease.h"

void handover_announce(struct lease *lease);
void handover_end_lease(struct lease *lease);
void handover_scan(struct device *device);
void handover_clean(struct device *device);

/* For a lease that is about to be forgotten. One that has ended in line has no hand-over, but may have a cgroup from an
 * admission that did not succeed. */
void handover_release_cgroup(struct lease *lease);

/* A holder may have gone. */
void handover_rescan_soon(struct device *device);
bool handover_is_scanning(const struct device *device);

/* Starts the cleans on the device's GPU that have waited for other work there. */
void handover_resume_cleans(const struct device *device);

/* Between two tenants' time slices, while all of the device's queues are paused. */
void handover_clean_slice(struct device *device);
