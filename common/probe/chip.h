/* Fills in what kind of chip a GPU is: its GC version, and whether it is integrated or can be partitioned. */
#pragma once

#include "common/probe/kfd_view.h"

/* Needs `device_id`. `entry` may be NULL. */
void chip_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);
