/* Fills in a usable GPU's active partitions: from KFD where it shows them, else from the partition mode. */
#pragma once

#include "common/probe/node_slots.h"

void partitions_fill(const char *root, const struct kfd_view *view, const struct node_slots *slots, struct gpu *gpu);
