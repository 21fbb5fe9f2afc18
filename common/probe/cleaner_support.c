#include "common/probe/cleaner_support.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <ctype.h>
#include <string.h>

enum {
    FIRST_RDNA_GC_VERSION = 100000,
    FIRST_MES_GC_VERSION = 110000,
    GC_12_1 = 120100,
};

/* From each gfx_v*_sw_init. */
static const struct requirement {
    uint32_t first_gc_version;
    uint32_t last_gc_version;
    const char *first_kernel;
    uint32_t minimum[FIRMWARE_COUNT];
} requirements[] = {
    {90001, 90400, "6.17", {167, 196, 474, 0}},
    {90402, 90402, "6.13", {0, 0, 88, 0}},
    {90403, 90404, "6.12", {0, 0, 153, 0}},
    {100101, 100102, "6.15", {101, 158, 151, 0}},
    {100110, 100110, "6.15", {101, 158, 151, 0}},
    {100300, 100305, "6.16", {64, 100, 122, 0}},
    {100306, 100306, "6.16", {14, 17, 24, 0}},
    {100307, 100307, "6.16", {4, 9, 12, 0}},
    {110000, 110000, "6.13", {2280, 2370, 2450, 99}},
    {110001, 110001, "6.18", {0, 102, 66, 128}},
    {110002, 110003, "6.13", {2280, 2370, 2450, 99}},
    {110004, 110004, "6.18", {0, 102, 66, 128}},
    {110500, 110501, "6.15", {0, 0, 26, 114}},
    {110502, 110502, "6.16", {12, 15, 15, 0}},
    {110503, 110503, "6.16", {7, 8, 8, 0}},
    {110504, 110504, "7", {4, 7, 5, 0}},
    {120000, 120001, "6.14", {2480, 2530, 2680, 100}},
};

static const struct requirement *requirement_for(uint32_t gc_version)
{
    for (size_t i = 0; i < COUNT_OF(requirements); i++) {
        if (gc_version >= requirements[i].first_gc_version && gc_version <= requirements[i].last_gc_version)
            return &requirements[i];
    }
    return NULL;
}

static void read_firmware(const char *root, const struct kfd_entry *entry, struct gpu *gpu)
{
    static const char *const files[FIRMWARE_COUNT] = {"me", "pfp", "mec", "mes"};

    for (size_t i = 0; i < FIRMWARE_COUNT; i++) {
        uint64_t found = entry && strcmp(firmware_name(i), "MEC") == 0 ? entry->mec_version : 0;
        file_read_number(&found, GPU_SYSFS "/fw_version/%s_fw_version", root, gpu->pci, files[i]);
        gpu->firmware[i] = (uint32_t)found;
    }
}

/* Returns false, with the first shortfall as the remark. */
static bool firmware_suffices(const struct requirement *requirement, struct gpu *gpu)
{
    for (size_t i = 0; i < FIRMWARE_COUNT; i++) {
        const char *name = firmware_name(i);
        uint32_t minimum = requirement->minimum[i];
        uint32_t found = gpu->firmware[i];
        if (found >= minimum)
            continue;
        if (found == 0)
            TEXT_FORMAT(gpu->cleaner_remark, "its %s firmware's version is unknown and the cleaner needs %u", name,
                        minimum);
        else
            TEXT_FORMAT(gpu->cleaner_remark, "its %s firmware is version %u and the cleaner needs %u", name, found,
                        minimum);
        return false;
    }
    return true;
}

/* Linux 6.12 has the file on every Vega and cleans none. The module parameter was a boolean then; a driver in which it
 * is a number makes the file only for a cleaner that is enabled. */
static bool vega_file_means_cleaner(const char *root)
{
    char value[16];

    file_read(value, sizeof(value), "%s/sys/module/amdgpu/parameters/enforce_isolation", root);
    return value[0] == '-' || isdigit((unsigned char)value[0]);
}

/* The cleaner is a job on a kernel compute ring. From amdgpu_gfx_get_num_kcq and each gfx_v*_early_init. */
static const char *ring_obstacle(const char *root, const struct gpu *gpu)
{
    char queues[16];
    char rings[16];

    file_read(queues, sizeof(queues), "%s/sys/module/amdgpu/parameters/user_queue", root);
    file_read(rings, sizeof(rings), "%s/sys/module/amdgpu/parameters/num_kcq", root);
    if (strcmp(rings, "0") == 0)
        return "amdgpu.num_kcq=0 leaves none";
    if (gpu->gc_version == GC_12_1)
        return queues[0] && strcmp(queues, "0") != 0 ? "this chip has one only with amdgpu.user_queue=0" : NULL;
    if (gpu_is_mi300_class(gpu) || gpu->gc_version >= FIRST_MES_GC_VERSION)
        return strcmp(queues, "2") == 0 ? "amdgpu.user_queue=2 leaves none" : NULL;
    return NULL;
}

void cleaner_support_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu)
{
    const struct requirement *requirement = requirement_for(gpu->gc_version);
    bool offered = path_exists(GPU_SYSFS "/run_cleaner_shader", root, gpu->pci);
    const char *no_ring = offered ? ring_obstacle(root, gpu) : NULL;

    read_firmware(root, entry, gpu);
    if (no_ring) {
        TEXT_FORMAT(gpu->cleaner_remark, "the driver's cleaner needs a kernel compute ring, and %s", no_ring);
        return;
    }
    /* No driver makes the file for RDNA unless the cleaner is enabled. */
    if (offered && gpu->gc_version >= FIRST_RDNA_GC_VERSION) {
        gpu->cleaner_works = true;
        return;
    }
    if (!requirement) {
        TEXT_FORMAT(gpu->cleaner_remark, "%s",
                    offered ? "the driver accepts a request to clean, but no cleaner shader is known for this chip"
                            : "the driver has no cleaner shader for it");
        return;
    }
    if (offered && gpu->gc_version <= 90400)
        offered = vega_file_means_cleaner(root);
    bool suffices = firmware_suffices(requirement, gpu);
    gpu->cleaner_works = offered && suffices;
    if (!offered)
        TEXT_APPEND(gpu->cleaner_remark, "%sthis driver offers no cleaner shader for it, which takes Linux %s or later",
                    suffices ? "" : "; and ", requirement->first_kernel);
}
