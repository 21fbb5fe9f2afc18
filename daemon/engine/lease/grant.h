/* A grant, from a lease's being given its devices to its tenant's being let in. The policy asks for each step in turn,
 * and has the devices stored as dirty before the third:
 *
 *   1. grant_admit     check, clean and wipe the devices; make the cgroup
 *   2. power_take      only if the lease has asked for the stable power state; see power.h
 *   3. grant_open      open the gate, and start a brokered lease's worker
 *   4. grant_announce  tell the client, the journal and the history */
#pragma once

#include "daemon/state/lease.h"

void grant_admit(struct lease *lease);
void grant_open(struct lease *lease);
void grant_announce(struct lease *lease);

/* Tells the journal and the history of the pods that an active claim's lease has let in since the last call. */
void grant_announce_pods(struct lease *lease);

/* A detached job's admission waits for the job's process. dispatch.c starts it again once this is false. */
bool grant_lacks_job(const struct lease *lease);

/* An admission also waits while its process is leaving an earlier lease's cgroup. The new cgroup would be made below
 * the old one, which could then never be removed. */
bool grant_meets_old_cgroup(const struct lease *lease);
