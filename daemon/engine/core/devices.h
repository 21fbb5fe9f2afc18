/* What every part of the engine does with a device: storing it, and describing it to a task. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/tasks/clean/registers.h"

/* Stores the device, and sets its timer for the policy's next deadline. */
void device_save(struct device *device);

void device_copy_for_task(const struct device *device, struct task_device *copy);
struct machine_stamp machine_stamp_of(const struct state *state);

/* Matches the tenant's processes: a user's, or a service's. */
struct holder_filter holder_filter_of_tenant(const struct tenant *tenant, uint64_t newest_client);

/* Makes the filter match all processes in an external lease's cgroups too. */
void holder_filter_add_cgroups(struct holder_filter *filter, const struct lease *lease);

/* Records the outcome of a clean of LDS and registers, and reports it. */
void device_note_clean(struct device *device, const struct registers_result *result);

bool device_has_fence(const struct device *device);
