#include "daemon/worker/server/quota.h"

#include "common/base/file.h"
#include "daemon/worker/kfd/compute_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

enum {
    DEFAULT_QUEUES = 8,
    SCRUB_BYTES = 256 << 20,    /* of GTT, on the largest GPUs: mostly its queue's save area */
    SCRUB_OWN_BYTES = 16 << 20, /* what a scrub needs besides that queue */
    KEPT_PART_OF_VRAM = 16,     /* for the driver, and for the page tables of tenants and of a scrub */
    DRIVER_KEEPS_MIB = 3 * 512, /* of the host's memory */
};

static uint64_t subtract_or_zero(uint64_t amount, uint64_t taken)
{
    return amount - MIN(amount, taken);
}

/* As amdgpu_amdkfd_gpuvm_init_mem_limits: the lower of its limits on all system memory and on GTT. */
static uint64_t driver_limit(uint64_t ram)
{
    const uint64_t kept = (uint64_t)DRIVER_KEEPS_MIB << 20;
    uint64_t system = ram - ram / 64;
    char text[32];
    /* AMD's own packages rename the module. */
    bool known = file_read(text, sizeof(text), "/sys/module/amdttm/parameters/pages_limit") >= 0 ||
                 file_read(text, sizeof(text), "/sys/module/ttm/parameters/pages_limit") >= 0;
    uint64_t gtt = known ? strtoull(text, NULL, 10) * memory_round(1) : ram / 2;

    return MIN(gtt, system < 2 * kept ? system / 2 : system - kept);
}

/* The GTT to keep free for a scrub on every GPU at once. On a small host that is capped at a quarter, but is always
 * enough for one scrub of this lease's GPUs. */
static uint64_t cleaning_needs(const struct kfd *kfd, uint64_t host_gpus, uint64_t limit)
{
    uint64_t bytes = MIN(MIN(host_gpus, KFD_GPU_MAX) * SCRUB_BYTES, limit / 4);

    for (size_t i = 0; i < kfd->gpu_count; i++)
        bytes += subtract_or_zero(compute_queue_extra_size(&kfd->gpus[i]) + SCRUB_OWN_BYTES, bytes);
    return bytes;
}

int quota_init(struct quota *quota, const struct kfd *kfd, const struct worker_limits *limits, struct error *error)
{
    struct sysinfo system;

    if (sysinfo(&system) < 0)
        return error_set(error, -errno, "cannot read the size of the host's memory: %m");
    *quota = (struct quota){
        .vram_bytes = MIN(limits->vram_bytes, QUOTA_MAX),
        .host_bytes = MIN(limits->host_bytes, QUOTA_MAX),
        .queues = limits->queues ? MIN(limits->queues, QUOTA_MAX) : DEFAULT_QUEUES,
        .shared = limits->shared,
        .vram_is_gtt = limits->shared && limits->integrated,
        .client_limited = limits->client_limited,
    };
    uint64_t limit = driver_limit((uint64_t)system.totalram * system.mem_unit);
    quota->host_pool = subtract_or_zero(limit, cleaning_needs(kfd, MAX(limits->host_gpus, 1), limit));
    /* An admin may allow more: a memfd's pages are not GTT. */
    quota->host_pool = MAX(quota->host_pool, quota->host_bytes);
    return 0;
}

static uint64_t memory_limit(uint64_t configured, uint64_t left)
{
    return configured ? MIN(configured, left) : left / 2 / memory_round(1) * memory_round(1);
}

/* One SDMA queue always stays free, for workers to zero VRAM and load code with. The hardware has few, so on a shared
 * GPU a user gets a third of those that are left. */
static uint64_t sdma_limit(const struct quota *quota, const struct kfd_gpu *gpu, uint64_t other_users)
{
    uint64_t left = subtract_or_zero(gpu->sdma_queues, 1 + other_users);

    return MIN(quota->queues, quota->shared ? (left + 2) / 3 : left);
}

uint64_t quota_limit(const struct quota *quota, const struct kfd_gpu *gpu, enum resource resource, uint64_t other_users)
{
    switch (resource) {
    case RESOURCE_HOST_MEMORY:
        return memory_limit(quota->host_bytes, subtract_or_zero(quota->host_pool, other_users));
    case RESOURCE_VRAM:
        if (!quota->shared)
            return MIN(quota->vram_bytes ? quota->vram_bytes : QUOTA_MAX, gpu->vram_bytes);
        return memory_limit(quota->vram_bytes,
                            subtract_or_zero(gpu->vram_bytes, gpu->vram_bytes / KEPT_PART_OF_VRAM + other_users));
    case RESOURCE_SDMA_QUEUES:
        return sdma_limit(quota, gpu, other_users);
    default:
        return quota->queues;
    }
}
