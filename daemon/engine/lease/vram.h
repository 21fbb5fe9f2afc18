/* When a GPU's VRAM is wiped, and what follows from the result. A wipe takes all that is free, so while one is under
 * way no other partition of that GPU is granted or cleaned. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/tasks/clean/wipe.h"

bool vram_may_be_wiped(const struct device *device);

/* Whether anybody but this tenant may have left data; with NULL, anybody unknown. Exempt processes count. */
bool vram_needs_wipe(struct device *device, const struct tenant *tenant);

/* For a clean or an admission, which may be one that `wipes`. After true, dispatch.c starts that work again later. */
bool vram_holds_up(const struct device *device, bool wipes);

/* Plans a wipe for a task, and returns the time to allow for it. `lease` is the one that it is for, or NULL. */
uint64_t vram_begin_wipe(struct device *device, const struct policy_lease *lease, struct wipe_plan *plan);

/* Once that task is over, however it ended. It does nothing for a plan that wants no wipe. */
void vram_end_wipe(struct device *device, const struct wipe_plan *plan, const struct wipe_result *result);
