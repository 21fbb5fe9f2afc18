#include "client/cli/doctor/shared_memory.h"

#include "client/output/output.h"
#include "common/base/file.h"
#include "common/probe/shared_memory.h"

#include <string.h>

#define COPY_INSTEAD "allocate with hipMalloc, hipHostMalloc or hipMallocManaged"
#define ALLOW_RETRY "boot with amdgpu.noretry=0, which can slow code that is built without XNACK"

static const char *const remedies[] = {
    [OBSTACLE_OLD_CHIP] = COPY_INSTEAD,
    [OBSTACLE_NO_RETRY_CHIP] = COPY_INSTEAD,
    [OBSTACLE_VIRTUAL_FUNCTION] = "pass the whole GPU through to this guest",
    [OBSTACLE_NORETRY_SET] = ALLOW_RETRY,
    [OBSTACLE_NORETRY_DEFAULT] = ALLOW_RETRY,
    [OBSTACLE_NO_KFD] = "see kfd",
    [OBSTACLE_NO_SVM] = "use a kernel with CONFIG_HSA_AMD_SVM; if it has that, see `journalctl -k -g HMM`",
    [OBSTACLE_UNKNOWN_CHIP] = "use a driver that shows ip_discovery in sysfs",
};

/* The first device of that GPU; NULL without the daemon. */
static const Wire__Unit *first_device(const struct examination *examination, const struct gpu *gpu)
{
    for (size_t i = 0; examination->status && i < examination->status->n_gpus; i++)
        if (strcmp(examination->status->gpus[i]->pci, gpu->pci) == 0)
            return examination->status->gpus[i];
    return NULL;
}

static bool is_fenced(const struct examination *examination, const struct gpu *gpu)
{
    const Wire__Unit *device = first_device(examination, gpu);

    if (!device)
        return !gpu->drives_display && !gpu->integrated;
    return examination->status->enforcing && device->mode == WIRE__UNIT__MODE__MANAGED;
}

static bool check_neighbours(const struct examination *examination, struct findings *findings)
{
    for (uint32_t i = 0; i < examination->machine.gpu_count; i++) {
        const struct gpu *other = &examination->machine.gpus[i];
        if (!gpu_blocks_xnack(other) || is_fenced(examination, other))
            continue;
        finding_add(findings, "malloc", SEVERITY_NOTE,
                    format("kernels cannot use plain malloc memory while jobs can also open GPU %u: it has no XNACK, "
                           "and the driver then denies that to the whole process",
                           i),
                    format("fence GPU %u, with Enforce=yes and Mode=managed under [GPU %s]", i, other->pci));
        return false;
    }
    return true;
}

/* The kernel shows la57 in cpuinfo only while it uses 5-level paging. */
static void check_paging(const char *root, struct findings *findings)
{
    char text[16384] = "";

    file_read(text, sizeof(text), "%s/proc/cpuinfo", root);
    const char *flag = strstr(text, " la57");
    if (flag && strchr(" \n", flag[strlen(" la57")]))
        finding_add(findings, "paging", SEVERITY_WARNING,
                    "5-level paging (la57) is on and the GPU has 48-bit addresses, so kernels cannot reach memory that "
                    "a program asks to have mapped above 47 bits; malloc never does",
                    "if a program does that, boot with no5lvl");
}

static void check_huge_pages(const char *root, struct findings *findings)
{
    char modes[64] = "";

    if (file_read(modes, sizeof(modes), "%s/sys/kernel/mm/transparent_hugepage/enabled", root) <= 0)
        finding_add(findings, "hugepages", SEVERITY_NOTE,
                    "no transparent huge pages are to be seen, so --align-2m saves no page faults",
                    "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE");
    else if (strstr(modes, "[never]"))
        finding_add(findings, "hugepages", SEVERITY_NOTE,
                    "transparent huge pages are off, so --align-2m saves no page faults",
                    "write madvise to /sys/kernel/mm/transparent_hugepage/enabled");
    else
        finding_add(findings, "hugepages", SEVERITY_OK, "transparent huge pages are there for --align-2m", NULL);
}

void examine_shared_memory(struct examination *examination, uint32_t index)
{
    struct findings *findings = &examination->gpus[index];
    struct gpu gpu = examination->machine.gpus[index];
    const Wire__Unit *device = first_device(examination, &gpu);

    if (gpu.kfd_hidden && device)
        gpu.has_svm = device->svm;
    enum memory_obstacle obstacle = gpu_memory_obstacle(&gpu);
    if (gpu.kfd_hidden && ((obstacle == OBSTACLE_NO_SVM && !device) || obstacle == OBSTACLE_UNKNOWN_CHIP)) {
        finding_add(findings, "malloc", SEVERITY_UNKNOWN,
                    "whether kernels can use plain malloc memory is in KFD's topology, which is hidden",
                    "`sudo gpuvalet doctor` can check it");
    } else if (obstacle != OBSTACLE_NONE) {
        finding_add(findings, "malloc", SEVERITY_NOTE,
                    format("kernels cannot use plain malloc memory: %s", memory_obstacle_text(obstacle)),
                    remedies[obstacle]);
    } else if (check_neighbours(examination, findings)) {
        finding_add(findings, "malloc", SEVERITY_OK,
                    "with SVM and XNACK, kernels can use plain malloc memory under `run --shared-memory`", NULL);
        check_paging(examination->root, findings);
        check_huge_pages(examination->root, findings);
    }
}
