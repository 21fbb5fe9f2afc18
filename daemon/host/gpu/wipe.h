/* Overwrites a GPU's free VRAM and its GDS, and reports how much it reached. Memory that another process holds is
 * not touched. These calls block. */
#pragma once

#include "common/probe/machine.h"

/* Bytes of the whole GPU. `wiped`, `reserved` and `unwiped` add up to `total`. */
struct wipe {
    uint64_t wiped;
    uint64_t reserved; /* the driver's own */
    uint64_t unwiped;
    uint64_t total;
    uint64_t gds;
    uint64_t took_ms; /* with the waits for the driver to free memory */
    bool disturbed;   /* others took or gave back memory meanwhile, so another wipe may reach more */
};

/* Takes all that is free, so nothing else may be running on the GPU. */
int wipe_all(const char *root, const struct gpu *gpu, struct wipe *wipe, struct error *error);

/* Takes at most the partition's share, and leaves room for running neighbours to have `their_bytes` in all. */
int wipe_beside(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t their_bytes,
                struct wipe *wipe, struct error *error);
