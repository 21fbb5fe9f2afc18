/* Virtual machines' leases: the external leases that libvirt's hook asks for. The key is the VM's UUID. The lease lives
 * as long as a process, which is first the one that starts the VM and then the one that runs it. */
#pragma once

#include "daemon/providers/external.h"

/* Fails with -EPERM unless the asker may lease for VMs, and with -ESRCH if the process has gone. */
int vms_check(const struct external_asker *asker, pid_t pid, struct pidref *process, struct error *error);

/* The VM's lease that has the key and has not ended, or NULL. */
struct lease *vms_find_lease(struct engine *engine, const char *key);

/* For a new lease. */
void vms_fill(struct lease *lease, const char *key, const char *name, const struct pidref *process);

/* The VM runs, in that process, which the lease lives as long as from now on. */
void vms_take_process(struct lease *lease, const struct pidref *process);
