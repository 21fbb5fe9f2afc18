/* A canary in free VRAM and in GDS: a pattern that is planted before a wipe and sought after it. Both are done as a
 * tenant could do them, by another way than the wipe's. These calls block, and take all of free VRAM for a moment. */
#pragma once

#include "daemon/host/gpu/submit.h"

struct vram_canary {
    struct submitter submitter;
    uint32_t pattern;
    uint32_t handle;
    uint64_t size;
};

struct vram_canary_found {
    uint64_t vram; /* samples that hold the pattern */
    uint64_t gds;  /* words */
};

/* `canary` starts zeroed, and the caller closes it also after a failure. */
int vram_canary_plant(struct vram_canary *canary, const char *root, const struct gpu *gpu, uint32_t pattern,
                      struct error *error);

/* Leaves the pattern in place. */
int vram_canary_find(struct vram_canary *canary, struct vram_canary_found *found, struct error *error);

void vram_canary_close(struct vram_canary *canary);
