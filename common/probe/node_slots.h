/* Which GPU each DRM node belongs to. The nodes of partitions 1 to 7 hang on platform devices that sysfs does not
 * link to their GPU, and KFD names only those that are active.
 * If two GPUs are rebound while their old nodes are still open, their inactive nodes can be mixed up. Active nodes
 * never are, and gpuvalet opens no other. */
#pragma once

#include "common/probe/kfd_view.h"

/* The nodes of one DRM device. Either is -1 until the driver has registered it. */
struct node_pair {
    int card;
    int render;
};

/* A GPU's DRM devices by partition index: its own, then those that the driver made for further partitions. */
struct node_slots {
    uint32_t count;
    struct node_pair pairs[PARTITION_MAX];
};

struct node_pair node_pair_of_gpu(const char *root, const char *pci);

/* `slots` has an entry for each GPU, which holds the GPU's own pair. */
int node_slots_add_spares(const char *root, const struct gpu *gpus, uint32_t gpu_count, const struct kfd_view *view,
                          struct node_slots *slots, struct error *error);
