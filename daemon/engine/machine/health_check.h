/* Reads the GPUs' memory counts when there is cause: after a discovery, at a word in the kernel's log, and for a fresh
 * status or the metrics. Each GPU has a task of its own, so that a wedged one holds up no other. */
#pragma once

#include "daemon/engine/core/engine.h"

int health_check_open(struct engine *engine);
void health_check_close(struct engine *engine);

/* Something has happened to these devices. A count that cannot be read, as during a reset, is tried a few more times.
 */
void health_check_after_event(struct engine *engine, const struct device_set *devices);

/* The same for the driver's word of an error, once the driver has had time to collect it. Linux 6.12 holds no lock
 * while it fetches errors from the firmware, so a reading at that moment could get in its way. */
void health_check_after_error(struct engine *engine, unsigned gpu_slot);

/* Somebody asks about all GPUs. */
void health_check_all(struct engine *engine);

/* Each GPU has had a check that began after `sequence`, or is slow to answer. */
bool health_check_is_over(const struct engine *engine, uint64_t sequence);
