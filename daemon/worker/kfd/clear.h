/* VRAM that is known to be zero. Older drivers hand it out as the last graphics program left it. */
#pragma once

#include "daemon/worker/kfd/memory.h"

/* Allocates it and fills it through a queue made for the purpose. All of a GPU's queues share one address space, so
 * the caller first stops every queue that a client can write to: one could read the memory early, or rewrite our ring.
 * On failure nothing is left to free. */
int clear_allocate_vram(struct memory *memory, struct kfd_gpu *gpu, uint64_t size, struct error *error);

/* 1 when the driver clears new VRAM both for KFD and for the render node. No version number tells. */
int clear_is_done_by_driver(struct kfd_gpu *gpu, struct error *error);
