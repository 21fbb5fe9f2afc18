/* Makes the CPU's writes to VRAM reach it. They pass through a cache of the GPU, the host data path (HDP), and no AQL
 * packet flushes that. The driver's way is a register, which it does not offer in a virtual function or with pages
 * over 4 KiB. HIP's way on MI200 and MI300 is to write a word of VRAM last and read it back. A flush does both. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* After kfd_acquire_gpus. It takes a page of VRAM that no queue can reach, until the process exits. */
int hdp_open(struct kfd_gpu *gpu, struct error *error);

/* Any thread may call it. It does nothing for a GPU that needs no flush. */
void hdp_flush(const struct kfd_gpu *gpu);
