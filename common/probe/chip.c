#include "common/probe/chip.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

/* Chips that may have no ip_discovery tree, by what kgd2kfd_probe calls them. */
static const struct {
    uint32_t gfx_target_version;
    uint32_t gc_version;
} older_chips[] = {
    {90000, 90001}, {90002, 90100}, {90004, 90201}, {90006, 90400}, {90008, 90401}, {90010, 90402}, {90012, 90300},
};

/* amdgpu_discovery_set_ip_blocks. MI300A is left out: it is an APU, but one for compute servers. */
static const uint32_t integrated_gc_versions[] = {90100,  90202,  90300,  100103, 100104, 100301,
                                                  100303, 100306, 100307, 110001, 110004};

/* From Kaveri to Renoir. */
static const struct {
    uint32_t first;
    uint32_t last;
} integrated_devices[] = {
    {0x1304, 0x131d}, {0x9830, 0x983f}, {0x9850, 0x985f}, {0x9870, 0x9877}, {0x98e4, 0x98e4}, {0x15d8, 0x15d8},
    {0x15dd, 0x15dd}, {0x15e7, 0x15e7}, {0x1636, 0x1636}, {0x1638, 0x1638}, {0x164c, 0x164c},
};

static uint32_t gc_version_read(const char *root, const char *pci, const struct kfd_entry *entry)
{
    uint64_t major = 0;
    uint64_t minor = 0;
    uint64_t revision = 0;

    if (file_read_number(&major, GPU_SYSFS "/ip_discovery/die/0/11/0/major", root, pci) == 0 &&
        file_read_number(&minor, GPU_SYSFS "/ip_discovery/die/0/11/0/minor", root, pci) == 0 &&
        file_read_number(&revision, GPU_SYSFS "/ip_discovery/die/0/11/0/revision", root, pci) == 0)
        return (uint32_t)(major * 10000 + minor * 100 + revision);
    for (size_t i = 0; entry && i < COUNT_OF(older_chips); i++) {
        if (older_chips[i].gfx_target_version == entry->gfx_target_version)
            return older_chips[i].gc_version;
    }
    return 0;
}

static bool is_integrated(const struct gpu *gpu)
{
    for (size_t i = 0; i < COUNT_OF(integrated_gc_versions); i++) {
        if (gpu->gc_version == integrated_gc_versions[i])
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(integrated_devices); i++) {
        if (gpu->device_id >= integrated_devices[i].first && gpu->device_id <= integrated_devices[i].last)
            return true;
    }
    return gpu->gc_version / 100 == 1105 || gpu->gc_version / 100 == 1107;
}

void chip_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu)
{
    gpu->gc_version = gc_version_read(root, gpu->pci, entry);
    gpu->integrated = is_integrated(gpu);
    /* A virtual function has the spare nodes but not the file. */
    gpu->partitionable = gpu_is_mi300_class(gpu) || path_exists(GPU_SYSFS "/current_compute_partition", root, gpu->pci);
}
