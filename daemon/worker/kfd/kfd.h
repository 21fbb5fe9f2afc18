/* This process's KFD context. It lasts until the process exits, so nothing here closes it. */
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
    uint32_t sdma_queues;  /* for all processes together */
    uint64_t vram_bytes;
    bool large_bar;
    bool direct;     /* its SDMA queues can have direct doorbells */
    uint64_t linked; /* a bit for each of our GPUs that it has a link to */
    struct compute_shape shape;
    struct error no_compute; /* when the shape has no XCC */
    int render_fd;
    volatile uint64_t *doorbells; /* NULL until its first queue */
};

struct kfd {
    int fd;
    uint32_t minor_version;
    bool has_direct; /* then the kernel clears VRAM for us, since such queues cannot be paused while we do */
    size_t gpu_count;
    struct kfd_gpu gpus[KFD_GPU_MAX];
    uint64_t mailboxes_address;
    uint32_t fault_event;
    uint32_t reset_event;
};

/* Adds a GPU from KFD's topology to a zeroed `kfd`. It opens no device. */
int kfd_add_gpu(struct kfd *kfd, uint32_t gpu_id, struct error *error);

/* Opens /dev/kfd and turns XNACK off. */
int kfd_open(struct kfd *kfd, struct error *error);

/* Fails if the driver cannot export memory. A brokered lease needs that; a scrub does not. */
int kfd_require_export(const struct kfd *kfd, struct error *error);

/* Fails if we cannot write the packets of its copy engine. That too a scrub can do without. */
int kfd_require_copies(const struct kfd_gpu *gpu, struct error *error);

/* Opens each GPU's render node and gives its address space to KFD. */
int kfd_acquire_gpus(struct kfd *kfd, struct error *error);

/* An ioctl, repeated when it is interrupted or the driver says to try again. */
int kfd_call(const struct kfd *kfd, unsigned long request, void *arguments);
