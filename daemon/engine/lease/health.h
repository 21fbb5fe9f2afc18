/* Acts on a reading of a GPU's memory counts: keeps it for status, and for a fault drains the GPU and tells its
 * tenants. Readings come from admissions, from the ends of leases, and from machine/health_check.c. */
#pragma once

#include "daemon/engine/core/engine.h"

/* `sequence` is from before the reading was made, as a slow task may bring one that is out of date. */
void health_take(struct engine *engine, unsigned gpu_slot, const struct memory_health *counts, uint64_t sequence,
                 bool for_grant);

/* The first of these devices on each GPU that has counts to read. */
struct device_set health_devices_to_read(const struct engine *engine, const struct device_set *devices);
