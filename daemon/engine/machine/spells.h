/* A spell is the time from when another driver, such as vfio-pci, takes a GPU that no virtual machine has leased, until
 * amdgpu has the GPU again. It is no lease, but the history has it like one, with the driver for its tenant. */
#pragma once

#include "daemon/state/device.h"

/* Stores the device, and begins or ends its spell as the policy's state calls for. */
void spells_save_device(struct device *device);

/* amdgpu has been bound to the GPU anew, so another driver may have had it unseen, as while the daemon was down. */
void spells_note_rebind(struct engine *engine, unsigned gpu_slot);
