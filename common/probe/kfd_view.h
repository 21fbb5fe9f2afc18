/* What KFD's topology says of each partition, read once for a whole probe. A partition that the caller's device
 * cgroup denies has no entry, and counts in `hidden_count`. */
#pragma once

#include "common/probe/gpu.h"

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

/* With `unread`, it opens no node and counts them all as hidden. */
int kfd_view_read(const char *root, bool unread, struct kfd_view *view, struct error *error);

/* NULL when there is none. */
const struct kfd_entry *kfd_view_find(const struct kfd_view *view, int render_minor);

/* Whether KFD places that entry on this GPU, as one of several partitions. */
bool kfd_entry_is_partition_of(const struct kfd_entry *entry, const struct gpu *gpu);
