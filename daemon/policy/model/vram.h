/* Whose data a GPU's VRAM may hold. A GPU's partitions draw on one pool, so what a tenant leaves through one
 * partition concerns them all. */
#pragma once

#include "daemon/policy/model/model.h"

/* Through this device alone. */
bool vram_left_by_another(const struct policy_device *device, uint64_t tenant_id);

/* Through any device of this slot's GPU. */
bool vram_holds_anothers_data(const struct policy *policy, unsigned slot, uint64_t tenant_id);

/* The GPU's other partitions keep the tenant off this one for now: no wipe could cover all VRAM, and the kernel clears
 * none. */
bool vram_bars(const struct policy *policy, unsigned slot, uint64_t tenant_id);
