/* Fills in whether a write to run_cleaner_shader would really clean, from the chip, its firmware and the driver's
 * parameters. The write itself never tells. */
#pragma once

#include "common/probe/kfd_view.h"

/* Call after chip_fill. `entry` may be NULL. */
void cleaner_support_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);
