#include "daemon/worker/kfd/clear.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/kfd_abi.h"
#include "daemon/worker/kfd/queue.h"

int clear_allocate_vram(struct memory *memory, struct kfd_gpu *gpu, uint64_t size, struct error *error)
{
    struct queue queue;
    int r = memory_allocate(memory, gpu, MEMORY_VRAM, size, error);

    if (r < 0)
        return r;
    r = queue_create(&queue, gpu, (uint32_t)memory_round(SDMA_RING_MIN), error);
    if (r == 0)
        r = queue_run(&queue, (struct sdma_job){.kind = SDMA_FILL, .to = memory->address, .size = memory->size}, error);
    int destroyed = queue_destroy(&queue);
    if (r == 0 && destroyed < 0)
        r = error_set(error, destroyed, "the driver did not release the queue: %m");
    if (r == 0)
        return 0;
    memory_free(memory);
    return error_set(error, r, "cannot zero new VRAM: %s", error->text);
}

static int was_made_cleared(const struct kfd_gpu *gpu, uint32_t handle)
{
    uint64_t domains, flags;
    int r = gem_describe(gpu, handle, &domains, &flags);

    /* An APU may give system memory, which is always zeroed. */
    return r < 0 ? r : (flags & AMDGPU_GEM_CREATE_VRAM_CLEARED) || !(domains & AMDGPU_GEM_DOMAIN_VRAM);
}

/* The two test buffers are freed when the process exits. */
int clear_is_done_by_driver(struct kfd_gpu *gpu, struct error *error)
{
    struct memory memory;
    uint32_t handle;

    if (gpu->kfd->minor_version < KFD_MINOR_WITH_EXPORT)
        return 0;
    int r = memory_allocate(&memory, gpu, MEMORY_VRAM, 1, error);
    AUTO_CLOSE int dmabuf = r < 0 ? r : memory_export(&memory, error);
    if (dmabuf < 0)
        return dmabuf;
    r = gem_import(gpu, dmabuf, &handle);
    if (r == 0)
        r = was_made_cleared(gpu, handle);
    if (r == 1 && (r = gem_create(gpu, AMDGPU_GEM_DOMAIN_VRAM, 0, memory.size, &handle)) == 0)
        r = was_made_cleared(gpu, handle);
    return r < 0 ? error_set(error, r, "cannot read a buffer's flags: %m") : r;
}
