#include "common/probe/partitions.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/isolation_values.h"

#include <string.h>

static uint32_t compute_die_count(const char *root, const struct gpu *gpu)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < PARTITION_MAX; i++) {
        uint64_t harvested = 0;
        if (file_read_number(&harvested, GPU_SYSFS "/ip_discovery/die/0/11/%u/harvest", root, gpu->pci, i) == 0)
            count += !harvested;
    }
    return count > 1 ? count : PARTITION_MAX;
}

/* The driver also has the word UNKNOWN. */
static void read_mode(const char *root, struct gpu *gpu)
{
    char mode[16];

    file_read(mode, sizeof(mode), GPU_SYSFS "/current_compute_partition", root, gpu->pci);
    if (mode[0] && strchr("SDTQC", mode[0]) && strcmp(mode + 1, "PX") == 0)
        TEXT_FORMAT(gpu->partition_mode, "%s", mode);
}

static uint32_t count_of_mode(const char *root, const struct gpu *gpu)
{
    static const char *const modes[] = {"SPX", "DPX", "TPX", "QPX"};
    const char *mode = gpu->partition_mode;

    for (uint32_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(mode, modes[i]) == 0)
            return i + 1;
    }
    return strcmp(mode, "CPX") == 0 ? compute_die_count(root, gpu) : 1;
}

/* KFD's location_id gives a partition's index if the GPU's own PCI function is 0. Otherwise the order of the nodes
 * decides. */
static void index_kfd_entries(const struct kfd_view *view, const struct node_slots *slots, const struct gpu *gpu,
                              const struct kfd_entry *entries[PARTITION_MAX])
{
    bool index_in_location = gpu->pci[strlen(gpu->pci) - 1] == '0';

    entries[0] = kfd_view_find(view, slots->pairs[0].render);
    for (uint32_t slot = 1; slot < slots->count; slot++) {
        const struct kfd_entry *entry = kfd_view_find(view, slots->pairs[slot].render);
        if (entry && kfd_entry_is_partition_of(entry, gpu))
            entries[index_in_location ? entry->location_id % PARTITION_MAX : slot] = entry;
    }
}

static void add_partition(struct gpu *gpu, uint32_t index, int render_minor, const struct kfd_entry *entry)
{
    struct partition *partition = &gpu->partitions[gpu->partition_count++];

    *partition = (struct partition){.index = index, .render_minor = (uint32_t)render_minor};
    if (!entry)
        return;
    partition->kfd_node = entry->node;
    partition->gpu_id = entry->gpu_id;
    partition->gfx_target_version = entry->gfx_target_version;
    partition->vram_bytes = entry->vram_bytes;
    gpu->xgmi_hive = entry->hive_id;
}

/* For a whole GPU, sysfs matches the figure for memory in use. An integrated one's VRAM is only the firmware's
 * carve-out, and amdgpu_amdkfd_get_local_mem_info gives the size of the system memory that its jobs get instead. */
static void fill_memory(const char *root, struct gpu *gpu, uint32_t active_count)
{
    uint64_t total = 0;

    if (file_read_number(&total, GPU_SYSFS "/mem_info_vram_total", root, gpu->pci) != 0 || total == 0)
        return;
    for (uint32_t i = 0; i < gpu->partition_count; i++) {
        if (gpu->integrated && gpu->partitions[i].vram_bytes > total)
            gpu->partitions[i].system_bytes = gpu->partitions[i].vram_bytes;
        if (!gpu->partitioned || gpu->partitions[i].vram_bytes == 0)
            gpu->partitions[i].vram_bytes = total / active_count;
    }
}

/* amdgpu_amdkfd_xcp_memory_size. KFD's topology goes on showing the even share. */
static bool is_memory_uncapped(const char *root, const struct gpu *gpu)
{
    char mode[16];

    file_read(mode, sizeof(mode), GPU_SYSFS "/compute_partition_mem_alloc_mode", root, gpu->pci);
    return strcmp(mode, "ALL") == 0;
}

static void remark_on_kfd(const struct kfd_view *view, struct gpu *gpu)
{
    bool incomplete = false;

    for (uint32_t i = 0; i < gpu->partition_count; i++)
        incomplete |= gpu->partitions[i].gpu_id == 0;
    if (!incomplete)
        return;
    gpu->kfd_hidden = view->hidden_count > 0;
    if (gpu->kfd_hidden)
        TEXT_FORMAT(gpu->remark, "KFD's topology for it is unreadable, since this process may not open the GPU");
    else if (view->present)
        TEXT_FORMAT(gpu->remark, "it is missing from KFD's topology, so ROCm and brokered leases cannot use it");
    else
        TEXT_FORMAT(gpu->remark, "KFD is missing, so ROCm and brokered leases cannot use it");
}

void partitions_fill(const char *root, const struct kfd_view *view, const struct node_slots *slots, struct gpu *gpu)
{
    const struct kfd_entry *entries[PARTITION_MAX] = {0};
    int isolation[PARTITION_MAX] = {0};

    read_mode(root, gpu);
    int value_count = isolation_values_read(root, gpu->pci, isolation);
    uint32_t active_count = value_count > 0 ? (uint32_t)value_count : count_of_mode(root, gpu);

    index_kfd_entries(view, slots, gpu, entries);
    bool kfd_shows_all = entries[0] && view->hidden_count == 0;
    for (uint32_t index = 0; index < PARTITION_MAX; index++) {
        if (entries[index])
            add_partition(gpu, index, (int)entries[index]->render_minor, entries[index]);
        else if (!kfd_shows_all && index < active_count && index < slots->count)
            add_partition(gpu, index, slots->pairs[index].render, NULL);
    }
    for (uint32_t i = 0; i < gpu->partition_count; i++)
        gpu->partitions[i].isolated = isolation[gpu->partitions[i].index] == ISOLATION_VALUE_ON;
    gpu->has_isolation = path_exists(GPU_SYSFS "/enforce_isolation", root, gpu->pci);
    gpu->partitioned = active_count > 1 || gpu->partition_count > 1;
    fill_memory(root, gpu, active_count > gpu->partition_count ? active_count : gpu->partition_count);
    gpu->memory_uncapped = gpu->partitioned && is_memory_uncapped(root, gpu);
    remark_on_kfd(view, gpu);
}
