/* A canary's marks in free VRAM and in GDS. They are left and sought as a tenant could do it, by another way than the
 * wipe's. All of this blocks, and takes all of free VRAM for a moment. */
#pragma once

#include "daemon/host/gpu/submit.h"

struct marks {
    struct submitter submitter;
    uint32_t pattern;
    uint32_t handle;
    uint64_t size;
};

struct marks_found {
    uint64_t vram; /* places */
    uint64_t gds;  /* words */
};

/* `marks` starts zeroed, and the caller closes it also after a failure. */
int marks_plant(struct marks *marks, const char *root, const struct gpu *gpu, uint32_t pattern, struct error *error);

/* It leaves them as they are. */
int marks_find(struct marks *marks, struct marks_found *found, struct error *error);

void marks_close(struct marks *marks);
