/* The steps of machine_probe. */
#pragma once

#include "common/probe/machine.h"

/* What KFD's topology says of one partition. */
struct kfd_entry {
    uint32_t node;
    uint32_t gpu_id;
    uint32_t render_minor;
    uint32_t domain;
    uint32_t location_id;
    uint32_t gfx_target_version;
    uint32_t mec_version;
    uint32_t capability;
    uint64_t hive_id;
    uint64_t vram_bytes;
};

struct kfd_view {
    bool present;
    uint32_t hidden_count;
    uint32_t count;
    struct kfd_entry entries[GPU_MAX * PARTITION_MAX];
};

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

int kfd_view_read(const char *root, bool unread, struct kfd_view *view, struct error *error);
const struct kfd_entry *kfd_view_find(const struct kfd_view *view, int render_minor);

/* Whether KFD places that entry on this GPU, as one of several partitions. */
bool kfd_entry_is_partition_of(const struct kfd_entry *entry, const struct gpu *gpu);

struct node_pair node_pair_of_gpu(const char *root, const char *pci);

/* `slots` has an entry for each GPU, which holds the GPU's own pair. */
int node_slots_add_spares(const char *root, const struct machine *machine, const struct kfd_view *view,
                          struct node_slots *slots, struct error *error);

void partitions_fill(const char *root, const struct kfd_view *view, const struct node_slots *slots, struct gpu *gpu);

void name_fill(const char *root, struct gpu *gpu);

/* `entry` may be NULL. */
void chip_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);
void shared_memory_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);
void cleaner_support_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu);
void shader_support_fill(const struct kfd_entry *entry, struct gpu *gpu);

bool display_is_driven(const char *root, const char *pci, int card_minor);
