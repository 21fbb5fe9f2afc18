/* Calls on a GPU's render node, for what KFD does not offer: doorbell pages, VRAM that the kernel clears, and a
 * buffer's identity and flags. Each returns a negative errno on failure. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* An ioctl on the GPU's render node, repeated when it is interrupted. */
int render_ioctl(const struct kfd_gpu *gpu, unsigned long request, void *arguments);

int gem_create(const struct kfd_gpu *gpu, uint64_t domain, uint64_t flags, uint64_t size, uint32_t *handle);

int gem_import(const struct kfd_gpu *gpu, int dmabuf, uint32_t *handle);

/* Returns a writable dma-buf. */
int gem_export(const struct kfd_gpu *gpu, uint32_t handle);

void gem_close(const struct kfd_gpu *gpu, uint32_t handle);

/* Returns a dma-buf of VRAM that the kernel has cleared. */
int gem_cleared_vram(const struct kfd_gpu *gpu, uint64_t size);
