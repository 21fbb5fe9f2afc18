/* This process's KFD context, and the GPUs in it. Set it up in this order: kfd_add_gpu for each GPU, kfd_open,
 * kfd_acquire_gpus, events_open. The kernel keeps the context until the process exits, so nothing here closes it, and a
 * forked child must open its own. */
#pragma once

#include "common/base/error.h"
#include "daemon/worker/kfd/compute_shape.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    KFD_GPU_MAX = 64
};

struct kfd_gpu {
    struct kfd *kfd;
    uint32_t id;
    uint32_t node; /* in the topology */
    uint32_t render_minor;
    uint32_t gfx_target_version;
    uint32_t sdma_version; /* 0 where we cannot write its packets */
    uint32_t sdma_queues;  /* the hardware's, for all processes together */
    uint64_t vram_bytes;
    uint32_t clock_khz;        /* of its timestamps; 0 before kfd_read_clock */
    uint64_t gem_vram_bytes;   /* ours that came from the render node, and that KFD does not count */
    uint64_t kfd_vram_bytes;   /* ours that KFD allocated */
    uint64_t kfd_vram_rounded; /* the same, as the driver's report of free VRAM counts it */
    uint64_t kfd_vram_room;    /* for all of ours, as of the last report */
    bool gem_wiped;            /* the render node's VRAM is known to be wiped when it is freed */
    bool large_bar;
    bool xgmi_to_cpu; /* and not PCIe */
    bool direct;      /* its SDMA queues can have direct doorbells */
    uint64_t linked;  /* a bit for each of our GPUs that it has a link to */
    struct compute_shape shape;
    struct error no_compute; /* why it can have no compute queue, when shape.xccs is 0 */
    int render_fd;
    volatile uint64_t *doorbells;                    /* NULL until its first queue */
    volatile uint32_t *hdp_register, *hdp_vram_word; /* see hdp.h; either may be NULL */
};

struct kfd {
    int fd;
    uint32_t minor_version;
    bool has_direct; /* some GPU is `direct`: its queues cannot pause, so the kernel must clear new VRAM */
    bool shared;     /* other users' workers allocate on the same GPU, and the quota keeps some VRAM back */
    bool integrated; /* the GPU is an APU */
    size_t gpu_count;
    struct kfd_gpu gpus[KFD_GPU_MAX];
    uint64_t mailboxes_address;
    uint32_t fault_event;
    uint32_t reset_event;
};

/* Adds a GPU from KFD's topology to a zeroed `kfd`. It opens no device. */
int kfd_add_gpu(struct kfd *kfd, uint32_t gpu_id, struct error *error);

/* Whether the topology below `root` shows an XGMI link from that node to a CPU. */
bool kfd_has_xgmi_to_cpu(const char *root, uint32_t node);

/* Opens /dev/kfd and turns XNACK off. */
int kfd_open(struct kfd *kfd, struct error *error);

/* Fails if the driver cannot export memory. A brokered lease needs that; a scrub does not. */
int kfd_require_export(const struct kfd *kfd, struct error *error);

/* Fails if the GPU's SDMA packet format is unknown. A brokered lease needs SDMA; a scrub does not. */
int kfd_require_sdma(const struct kfd_gpu *gpu, struct error *error);

/* Opens each GPU's render node and gives its address space to KFD. */
int kfd_acquire_gpus(struct kfd *kfd, struct error *error);

/* After kfd_acquire_gpus. */
int kfd_read_clock(struct kfd_gpu *gpu, struct error *error);

/* What the driver would still give of the GPU's VRAM, to all processes together; 0 if it does not say. The driver
 * counts each buffer up to a multiple of 2 MiB here. That is made good for our own buffers, if this was called before
 * them, but other processes' can make it too little. */
uint64_t kfd_available_vram(struct kfd_gpu *gpu);

/* An ioctl, repeated when it is interrupted or the driver says to try again. */
int kfd_ioctl(const struct kfd *kfd, unsigned long request, void *arguments);
