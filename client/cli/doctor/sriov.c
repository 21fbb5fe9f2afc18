#include "client/cli/doctor/sriov.h"

#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/partition_modes.h"

#include <string.h>

/* gim's parameters are lists, with an entry for each of its GPUs. Read nothing else of gim's: one file resets the GPU.
 */
static unsigned long gim_parameter(const char *root, const char *name, unsigned position)
{
    char list[512];
    const char *entry = list;

    file_read(list, sizeof(list), "%s/sys/module/gim/parameters/%s", root, name);
    for (; entry && position > 0; position--)
        entry = strchr(entry + 1, ',');
    return entry ? strtoul(entry + (*entry == ','), NULL, 10) : 0;
}

static void examine_gim(struct examination *examination, uint32_t index)
{
    static const char *const policies[] = {"the driver's default", "solid",        "liquid", "fair",
                                           "round robin",          "hybrid liquid"};
    const struct gpu *gpus = examination->machine.gpus;
    unsigned position = 0;
    uint64_t functions;

    for (uint32_t i = 0; i < index; i++)
        position += strcmp(gpus[i].driver, "gim") == 0;
    if (file_read_number(&functions, GPU_SYSFS "/sriov_numvfs", examination->root, gpus[index].pci) < 0)
        functions = gim_parameter(examination->root, "vf_num", position);
    unsigned long policy = gim_parameter(examination->root, "sch_policy", position);
    finding_add(&examination->gpus[index], "sriov", SEVERITY_NOTE,
                format("gim shares it out as %llu virtual function%s; its scheduling is %s",
                       (unsigned long long)functions, functions == 1 ? "" : "s",
                       policy < COUNT_OF(policies) ? policies[policy] : format("mode %lu", policy)),
                "run gpuvalet in the guests; gim's vf_num and sch_policy are set when it is loaded");
}

void examine_sriov(struct examination *examination, uint32_t index)
{
    const struct gpu *gpu = &examination->machine.gpus[index];

    if (strcmp(gpu->driver, "gim") == 0)
        examine_gim(examination, index);
    else if (gpu_is_virtual_function(examination->root, gpu))
        finding_add(
            &examination->gpus[index], "sriov", SEVERITY_NOTE,
            "it is an SR-IOV virtual function: the host decides its partition modes, memory and time slices, and "
            "what is cleaned between guests",
            "ask the host's admin to change those");
}
