/* KFD finds a buffer by a GEM handle when it first exports it and when it imports one, in a table that all processes
 * of a physical GPU share. An import gets the handle that the buffer already has, and each of the two frees deletes
 * it. So any process can lose its handle to a neighbour's buffer, and be given that buffer for its own. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* Returns the dma-buf of KFD's buffer. After the first call for a buffer, it is always the same one. */
int handles_export(const struct kfd *kfd, uint64_t buffer);

/* These give -ESTALE if KFD has lost the buffer or taken another for it. Free it then, and start again. */
int handles_check_allocation(const struct kfd_gpu *gpu, uint64_t buffer, uint64_t mmap_offset);
int handles_check_import(const struct kfd_gpu *gpu, uint64_t buffer, int dmabuf);

/* 1 when this driver does not have that fault. Where it has, the trial can cost a neighbour a handle. */
int handles_are_safe(const struct kfd_gpu *gpu, struct error *error);
