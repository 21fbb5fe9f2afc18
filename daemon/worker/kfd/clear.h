/* Allocates VRAM that is known to be zero. Older drivers hand VRAM out as the last graphics program left it. */
#pragma once

#include "daemon/worker/kfd/memory.h"

/* Allocates VRAM and zeroes it through a temporary SDMA queue. All of a process's queues on a GPU share one address
 * space, so the caller must first pause the client's queues: they could read the memory before it is zeroed, or rewrite
 * the temporary ring. On failure nothing is left to free. */
int clear_allocate_vram(struct memory *memory, struct kfd_gpu *gpu, uint64_t size, struct error *error);

/* Returns 1 if the driver clears new VRAM both for KFD and for the render node, else 0. No version number says so. */
int clear_is_done_by_driver(struct kfd_gpu *gpu, struct error *error);
