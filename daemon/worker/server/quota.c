#include "daemon/worker/server/quota.h"

#include "common/base/file.h"
#include "daemon/worker/kfd/compute_queue.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

enum {
    DEFAULT_QUEUES = 8,
    SCRUB_BYTES = 256 << 20,    /* of GTT, on the largest GPUs: mostly its queue's save area */
    SCRUB_OWN_BYTES = 16 << 20, /* all but that queue */
    KEPT_PART_OF_VRAM = 16,     /* for the driver, and for the page tables of tenants and of a scrub */
    DRIVER_KEEPS_MIB = 3 * 512, /* of the host's memory */
};

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount - smaller(amount, taken);
}

/* 0 stands for the default too. */
static int read_number(const char *name, uint64_t *number, struct error *error)
{
    const char *text = getenv(name);
    char *end;

    if (!text)
        return 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end != '\0')
        return error_set(error, -EINVAL, "%s=%s is not a number", name, text);
    if (value != 0)
        *number = smaller(value, QUOTA_MAX);
    return 0;
}

/* As amdgpu_amdkfd_gpuvm_init_mem_limits: the lower of its limits on all system memory and on GTT. */
static uint64_t drivers_limit(uint64_t ram)
{
    const uint64_t kept = (uint64_t)DRIVER_KEEPS_MIB << 20;
    uint64_t system = ram - ram / 64;
    char text[32];
    /* AMD's own packages rename the module. */
    bool known = file_read(text, sizeof(text), "/sys/module/amdttm/parameters/pages_limit") >= 0 ||
                 file_read(text, sizeof(text), "/sys/module/ttm/parameters/pages_limit") >= 0;
    uint64_t gtt = known ? strtoull(text, NULL, 10) * memory_round(1) : ram / 2;

    return smaller(gtt, system < 2 * kept ? system / 2 : system - kept);
}

/* For a scrub on every GPU at once. A small host keeps a quarter, but never too little for one of ours. */
static uint64_t cleaning_needs(const struct kfd *kfd, uint64_t host_gpus, uint64_t limit)
{
    uint64_t bytes = smaller(smaller(host_gpus, KFD_GPU_MAX) * SCRUB_BYTES, limit / 4);

    for (size_t i = 0; i < kfd->gpu_count; i++)
        bytes += less(compute_queue_extra_size(&kfd->gpus[i]) + SCRUB_OWN_BYTES, bytes);
    return bytes;
}

int quota_read(struct quota *quota, const struct kfd *kfd, struct error *error)
{
    uint64_t host_gpus = 1;
    uint64_t shared = 0;
    uint64_t integrated = 0;
    uint64_t client_limited = 0;
    const struct {
        const char *name;
        uint64_t *number;
    } terms[] = {
        {"GPUVALET_MAX_VRAM", &quota->vram_bytes}, {"GPUVALET_MAX_HOST_MEMORY", &quota->host_bytes},
        {"GPUVALET_MAX_QUEUES", &quota->queues},   {"GPUVALET_USAGE_ROW", &quota->usage_row},
        {"GPUVALET_HOST_GPUS", &host_gpus},        {"GPUVALET_SHARED", &shared},
        {"GPUVALET_INTEGRATED", &integrated},      {"GPUVALET_CLIENT_LIMITED", &client_limited},
    };
    struct sysinfo system;

    if (sysinfo(&system) < 0)
        return error_set(error, -errno, "cannot read the size of the host's memory: %m");
    *quota = (struct quota){.queues = DEFAULT_QUEUES};
    for (size_t i = 0; i < sizeof(terms) / sizeof(terms[0]); i++) {
        int r = read_number(terms[i].name, terms[i].number, error);
        if (r < 0)
            return r;
    }
    uint64_t limit = drivers_limit((uint64_t)system.totalram * system.mem_unit);
    quota->host_pool = less(limit, cleaning_needs(kfd, host_gpus, limit));
    /* An admin may allow more: a memfd's pages are no GTT. */
    quota->host_pool += less(quota->host_bytes, quota->host_pool);
    quota->shared = shared;
    quota->vram_is_gtt = shared && integrated;
    quota->client_limited = client_limited;
    return 0;
}

static uint64_t memory_limit(uint64_t configured, uint64_t left)
{
    return configured ? smaller(configured, left) : left / 2 / memory_round(1) * memory_round(1);
}

/* One of the hardware's always stays free, for workers' own use. They are few, so a user gets a third. */
static uint64_t sdma_limit(const struct quota *quota, const struct kfd_gpu *gpu, uint64_t strangers)
{
    uint64_t left = less(gpu->sdma_queues, 1 + strangers);

    return smaller(quota->queues, quota->shared ? (left + 2) / 3 : left);
}

uint64_t quota_limit(const struct quota *quota, const struct kfd_gpu *gpu, enum resource resource, uint64_t strangers)
{
    switch (resource) {
    case RESOURCE_HOST_MEMORY:
        return memory_limit(quota->host_bytes, less(quota->host_pool, strangers));
    case RESOURCE_VRAM:
        if (!quota->shared)
            return smaller(quota->vram_bytes ? quota->vram_bytes : QUOTA_MAX, gpu->vram_bytes);
        return memory_limit(quota->vram_bytes, less(gpu->vram_bytes, gpu->vram_bytes / KEPT_PART_OF_VRAM + strangers));
    case RESOURCE_SDMA_QUEUES:
        return sdma_limit(quota, gpu, strangers);
    default:
        return quota->queues;
    }
}
