/* GPU memory, allocated or imported, and mapped for the GPU. Each GPU address range is also reserved in this process,
 * because the driver looks for a queue's pointers at the same address here. No buffer is returned before handles.h has
 * confirmed that it is ours. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

enum memory_kind {
    MEMORY_VRAM,    /* mapped on its own GPU. Older drivers do not clear it: see clear.h */
    MEMORY_GTT,     /* mapped on every GPU */
    MEMORY_CONTROL, /* GTT for rings and signals, mapped on its own GPU and in this process */
    MEMORY_HOST,    /* a client's memfd, mapped on every GPU */
};

struct memory {
    struct kfd_gpu *gpu;
    enum memory_kind kind;
    uint64_t size;
    uint64_t address;
    void *bytes; /* the same address, for MEMORY_CONTROL */
    uint64_t handle;
    uint64_t mapped_gpus; /* bit N is kfd->gpus[N] */
    void *reservation;
    size_t reservation_size;
    bool from_gem;     /* VRAM that the render node has allocated and cleared */
    bool from_kfd;     /* VRAM that KFD has allocated, and not imported */
    bool keep_address; /* after memory_free, so that a queue which still uses it faults */
};

struct dmabuf_info {
    enum memory_kind kind;
    uint64_t size;
    uint32_t gpu_id;
};

/* Rounds up to whole pages. `size` must be far from overflow. */
uint64_t memory_round(uint64_t size);

/* On failure nothing is left to free. */
int memory_allocate(struct memory *memory, struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                    struct error *error);

/* The same for VRAM that the kernel has zeroed before it is mapped, so that no queue need pause. */
int memory_allocate_cleared(struct memory *memory, struct kfd_gpu *gpu, uint64_t size, struct error *error);

/* Takes a memfd as MEMORY_HOST, or a dma-buf. The caller keeps `fd`. On failure nothing is left to free. */
int memory_import(struct memory *memory, struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size, int fd,
                  struct error *error);

/* Maps the memory on more GPUs. Bit N of `gpus` is kfd->gpus[N]. */
int memory_map_on(struct memory *memory, uint64_t gpus);

/* Fails for anything but a dma-buf of an AMD GPU's VRAM or GTT. */
int memory_query_dmabuf(const struct kfd *kfd, int dmabuf, struct dmabuf_info *info);

/* Returns a dma-buf. */
int memory_export(const struct memory *memory, struct error *error);

bool memory_is_mappable(const struct memory *memory);

/* Accepts a zeroed `memory`. What the driver will not release stays reserved until the process exits. */
void memory_free(struct memory *memory);
