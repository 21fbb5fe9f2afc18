/* Buffers, and work for the kernel's own rings, through one DRM file. It needs no KFD and no shader. libdrm_amdgpu's
 * device would not do: it is shared by all of a process's files of one GPU, whatever their partition. */
#pragma once

#include "common/probe/machine.h"

#include <amdgpu_drm.h>

#ifndef AMDGPU_GEM_CREATE_DISCARDABLE
#define AMDGPU_GEM_CREATE_DISCARDABLE (1 << 12)
#endif

enum {
    SUBMIT_CONTEXTS = 8, /* the driver spreads them over its copy engines */
    SUBMIT_AREA_BYTES = 4 << 20,
    GPU_PAGE = 4096,
};

struct submitter {
    const char *root;
    const struct gpu *gpu;
    int fd;
    struct submit_context {
        uint32_t id;
        uint64_t last_job[AMDGPU_HW_IP_DMA + 1];
    } contexts[SUBMIT_CONTEXTS];
    unsigned jobs;
    uint64_t next_address;
    uint64_t retired;

    /* System memory for packets and results, which is used up from its start. */
    uint32_t area_handle;
    uint64_t area_address;
    uint32_t *area;
    size_t used_words, job_start;
};

#define AUTO_SUBMITTER __attribute__((cleanup(submitter_close)))

/* Without a partition, its buffers can be anywhere in the GPU's VRAM. -EOPNOTSUPP before Vega. `submitter` starts
 * zeroed, and is closed by the caller also after a failure. */
int submitter_open(struct submitter *submitter, const char *root, const struct gpu *gpu,
                   const struct partition *partition, struct error *error);
void submitter_close(struct submitter *submitter);

/* Of the whole GPU. `used` includes `pinned`, which includes retired pages, and buffers can have `room` more. */
struct vram_usage {
    uint64_t total, pinned, used, room;
};
int submitter_vram(const struct submitter *submitter, struct vram_usage *usage, struct error *error);
int submitter_query(const struct submitter *submitter, uint32_t query, void *answer, size_t size, struct error *error);

/* A buffer lasts until it is freed or the submitter is closed. */
int submitter_allocate(const struct submitter *submitter, uint32_t domain, uint64_t flags, uint64_t size,
                       uint32_t *handle, struct error *error);
void submitter_free(const struct submitter *submitter, uint32_t handle);

/* Returns a range of unused GPU addresses, aligned to a GiB. */
uint64_t submitter_reserve(struct submitter *submitter, uint64_t size);

/* With AMDGPU_VA_OP_MAP or _UNMAP. The page tables follow at the next job. */
int submitter_map(const struct submitter *submitter, uint32_t operation, uint32_t handle, uint64_t address,
                  uint64_t size, struct error *error);

/* Words for the GPU to write to, between two jobs. NULL when the area is full. */
const uint32_t *submitter_results(struct submitter *submitter, size_t count, uint64_t *address);

/* These add packets to the next job. The last two are the copy engine's. */
void submitter_add(struct submitter *submitter, const uint32_t *words, size_t count);
void submitter_add_fill(struct submitter *submitter, uint64_t to, uint64_t size, uint32_t word);
void submitter_add_copy_word(struct submitter *submitter, uint64_t to, uint64_t from);

/* Starts the added packets on AMDGPU_HW_IP_DMA or _COMPUTE. `handle` is the one buffer that they use, or 0. */
int submitter_start(struct submitter *submitter, uint32_t engine, uint32_t handle, struct error *error);

/* Waits for every job. -ECANCELED after a reset. */
int submitter_wait(struct submitter *submitter, struct error *error);
