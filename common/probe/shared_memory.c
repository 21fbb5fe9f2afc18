#include "common/probe/shared_memory.h"

#include "common/base/directory.h"
#include "common/base/file.h"

#include <string.h>

enum {
    CAPABILITY_SVM = 0x08000000,
    CAPABILITY_REVISION = 0x03c00000,
    CAPABILITY_REVISION_SHIFT = 22,
    GC_FIRST_WITH_SVM = 90001,
    GC_MI200 = 90402,
    GC_FIRST_WITHOUT_XNACK = 100101,
    GC_XNACK_AGAIN = 120100,
    DEVICE_MI200_VIRTUAL = 0x7410,
};

void shared_memory_fill(const char *root, const struct kfd_entry *entry, struct gpu *gpu)
{
    char noretry[16] = "";

    gpu->has_svm = entry && (entry->capability & CAPABILITY_SVM);
    gpu->chip_revision = entry ? (entry->capability & CAPABILITY_REVISION) >> CAPABILITY_REVISION_SHIFT : 0;
    /* Inside a guest only the device id tells. */
    gpu->virtual_mi200 = gpu->gc_version == GC_MI200 &&
                         (gpu->device_id == DEVICE_MI200_VIRTUAL || path_exists(GPU_SYSFS "/physfn", root, gpu->pci));
    if (file_read(noretry, sizeof(noretry), "%s/sys/module/amdgpu/parameters/noretry", root) <= 0 ||
        strcmp(noretry, "-1") == 0)
        gpu->noretry = -1;
    else
        gpu->noretry = strcmp(noretry, "0") != 0;
}

/* As kfd_process_xnack_mode and amdgpu_gmc_noretry_set decide. */
static enum memory_obstacle xnack_obstacle(const struct gpu *gpu)
{
    uint32_t version = gpu->gc_version;

    if (version < GC_FIRST_WITH_SVM)
        return OBSTACLE_NONE;
    if (version == GC_MI200 || gpu_is_mi300_class(gpu))
        return gpu->virtual_mi200 ? OBSTACLE_VIRTUAL_FUNCTION : OBSTACLE_NONE;
    if (version >= GC_FIRST_WITHOUT_XNACK && version < GC_XNACK_AGAIN)
        return OBSTACLE_NO_RETRY_CHIP;
    if (gpu->noretry >= 0)
        return gpu->noretry ? OBSTACLE_NORETRY_SET : OBSTACLE_NONE;
    if (version >= GC_XNACK_AGAIN)
        return version == GC_XNACK_AGAIN && gpu->chip_revision == 1 ? OBSTACLE_NONE : OBSTACLE_NORETRY_DEFAULT;
    return version == 90001 || version == 90400 || version == 90401 ? OBSTACLE_NORETRY_DEFAULT : OBSTACLE_NONE;
}

static bool is_in_kfd(const struct gpu *gpu)
{
    return gpu->usable && (gpu->kfd_hidden || gpu->partitions[0].gpu_id);
}

bool gpu_blocks_xnack(const struct gpu *gpu)
{
    return is_in_kfd(gpu) && xnack_obstacle(gpu) != OBSTACLE_NONE;
}

enum memory_obstacle gpu_memory_obstacle(const struct gpu *gpu)
{
    if (gpu->gc_version && gpu->gc_version < GC_FIRST_WITH_SVM)
        return OBSTACLE_OLD_CHIP;
    if (xnack_obstacle(gpu) != OBSTACLE_NONE)
        return xnack_obstacle(gpu);
    if (!is_in_kfd(gpu))
        return OBSTACLE_NO_KFD;
    if (!gpu->has_svm)
        return OBSTACLE_NO_SVM;
    return gpu->gc_version ? OBSTACLE_NONE : OBSTACLE_UNKNOWN_CHIP;
}

const char *memory_obstacle_text(enum memory_obstacle obstacle)
{
    static const char *const texts[] = {
        [OBSTACLE_NONE] = "",
        [OBSTACLE_OLD_CHIP] = "it is too old for SVM",
        [OBSTACLE_NO_RETRY_CHIP] = "the driver refuses XNACK on RDNA chips",
        [OBSTACLE_VIRTUAL_FUNCTION] = "the driver refuses XNACK on a virtual function of an MI200",
        [OBSTACLE_NORETRY_SET] = "amdgpu.noretry is set, which rules out XNACK on this chip",
        [OBSTACLE_NORETRY_DEFAULT] = "this chip has no XNACK unless the driver is loaded with amdgpu.noretry=0",
        [OBSTACLE_NO_KFD] = "KFD, which provides SVM, does not list it",
        [OBSTACLE_NO_SVM] = "the driver offers no SVM on it",
        [OBSTACLE_UNKNOWN_CHIP] = "its chip's version, on which XNACK depends, cannot be read",
    };

    return texts[obstacle];
}
