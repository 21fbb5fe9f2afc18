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

/* The domains and flags that the buffer has, with those that the driver added. */
int gem_describe(const struct kfd_gpu *gpu, uint32_t handle, uint64_t *domains, uint64_t *flags);

/* Whether the driver wipes the render node's VRAM when it is freed, as it does KFD's. Linux 6.6 does so only with RAS
 * on, and refuses the flag that asks for it. */
bool gem_vram_is_wiped(const struct kfd_gpu *gpu);

/* Returns a dma-buf of VRAM that the kernel has cleared. */
int gem_cleared_vram(const struct kfd_gpu *gpu, uint64_t size);
