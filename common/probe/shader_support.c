#include "common/probe/shader_support.h"

#include <string.h>

void shader_support_fill(const struct kfd_entry *entry, struct gpu *gpu)
{
    uint32_t version = entry ? entry->gfx_target_version : 0;
    char target[24];

    TEXT_FORMAT(target, " gfx%u%x%x ", version / 10000, version / 100 % 100, version % 100);
    gpu->has_shaders = strstr(SHADER_TARGETS, target) != NULL;
    if (!entry)
        TEXT_FORMAT(gpu->shaders_remark, "gpuvalet's own shaders need KFD, which does not show this GPU");
    else if (!gpu->has_shaders)
        TEXT_FORMAT(gpu->shaders_remark, "this build of gpuvalet has no%sshaders", target);
}
