/* Makes the CPU's writes to VRAM reach it. They pass through a cache of the GPU, the host data path (HDP), and no AQL
 * packet flushes that. The driver's way is a register, which it does not offer in a virtual function or with pages
 * over 4 KiB. HIP's way on MI200 and MI300 is to write a word of VRAM last and read it back. A flush does both. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>

struct kfd_gpu;

/* Both are NULL for a GPU that needs no flush. */
struct hdp {
    volatile uint32_t *flush_register; /* NULL where the driver offers none */
    volatile uint32_t *vram_word;
};

/* After kfd_acquire_gpus. It takes a page of VRAM that no queue can reach, until the process exits. */
int hdp_open(struct kfd_gpu *gpu, struct error *error);

/* Any thread may call it. */
void hdp_flush(const struct hdp *hdp);
