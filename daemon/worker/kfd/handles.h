/* Guards against a driver bug that can give a process another process's buffer. When KFD first exports a buffer, and
 * when it imports one, it finds the buffer by a GEM handle in a table that all processes of a physical GPU share. An
 * import gets the handle that the buffer already has, and freeing either the original or the import deletes that
 * handle. So a process can lose its handle to a neighbour's buffer, and then be given that buffer as its own. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* Returns the dma-buf of KFD's buffer. After the first call for a buffer, it is always the same one. */
int handles_export(const struct kfd *kfd, uint64_t buffer);

/* These return -ESTALE if KFD has lost the buffer or mistaken another for it. The caller then frees the buffer and
 * starts again. */
int handles_check_allocation(const struct kfd_gpu *gpu, uint64_t buffer, uint64_t mmap_offset);
int handles_check_import(const struct kfd_gpu *gpu, uint64_t buffer, int dmabuf);

/* Returns 1 if this driver is free of the bug, else 0. On a driver with the bug, the test can cost a neighbour a
 * handle. */
int handles_are_safe(const struct kfd_gpu *gpu, struct error *error);
