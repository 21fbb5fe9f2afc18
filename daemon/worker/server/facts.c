#include "daemon/worker/server/facts.h"

#include <errno.h>
#include <sys/param.h>

#define FACT(name) facts[WORKER__DESCRIBE__FACT__##name]

int client_describe(struct client *client, const Worker__Describe *request, uint64_t facts[FACT_COUNT],
                    struct error *error)
{
    struct accounting *accounting = &client->accounting;
    struct kfd_gpu *gpu;
    int r = client_gpu(client, request->gpu, &gpu, error);

    if (r == -EINVAL)
        return r;
    struct allowance vram = accounting_memory_allowance(accounting, gpu, MEMORY_VRAM);
    struct allowance host = accounting_memory_allowance(accounting, gpu, MEMORY_GTT);

    FACT(COMPUTE_UNITS) = gpu->shape.cus;
    FACT(XCCS) = gpu->shape.xccs;
    FACT(WAVE_SIZE) = gpu->shape.wave_size;
    FACT(LDS_BYTES) = gpu->shape.lds_size;
    FACT(CLOCK_HZ) = (uint64_t)gpu->clock_khz * 1000;
    FACT(VRAM_BYTES) = gpu->vram_bytes;
    FACT(VRAM_LIMIT) = vram.limit;
    FACT(VRAM_USED) = vram.used;
    FACT(VRAM_FREE) = client_free_vram(client, gpu);
    FACT(HOST_LIMIT) = host.limit;
    FACT(HOST_USED) = host.used;
    FACT(HOST_FREE) = host.limit - MIN(host.limit, host.used);
    FACT(SDMA_QUEUE_LIMIT) = accounting_queue_limit(accounting, gpu, RESOURCE_SDMA_QUEUES);
    FACT(AQL_QUEUE_LIMIT) = gpu->shape.xccs > 0 ? accounting_queue_limit(accounting, gpu, RESOURCE_AQL_QUEUES) : 0;
    FACT(HANG_LIMIT_MS) = client->watchdog.limit_ms;
    return 0;
}
