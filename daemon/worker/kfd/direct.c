#include "daemon/worker/kfd/direct.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/gem.h"

#include <sys/mman.h>

static int make_doorbell(struct queue *queue)
{
    int r = gem_create(queue->gpu, DRM_DOMAIN_DOORBELL, 0, memory_round(1), &queue->doorbell_handle);
    AUTO_CLOSE int dmabuf = r < 0 ? r : gem_export(queue->gpu, queue->doorbell_handle);

    if (dmabuf < 0)
        return dmabuf;
    void *page = mmap(NULL, memory_round(1), PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
    if (page == MAP_FAILED)
        return -errno;
    queue->doorbell = page;
    return 0;
}

int direct_start(struct queue *queue, struct error *error)
{
    /* SDMA 6 saves 32 bytes, and wants a buffer of their own for them. */
    int r = memory_allocate(&queue->save_area, queue->gpu, MEMORY_CONTROL, 1, error);

    if (r < 0)
        return r;
    r = make_doorbell(queue);
    if (r < 0)
        return error_set(error, r, "cannot get a doorbell page: %m");
    union user_queue_call create = {
        .in = {
            .operation = USER_QUEUE_CREATE,
            .engine = AMDGPU_HW_IP_DMA,
            .doorbell_handle = queue->doorbell_handle,
            .ring_address = queue->ring_memory.address,
            .ring_size = queue->ring_memory.size,
            .read_pointer_address = queue->pointers_memory.address + offsetof(struct sdma_pointers, read),
            .write_pointer_address = queue->pointers_memory.address + offsetof(struct sdma_pointers, write),
            .descriptor = (uintptr_t)&queue->save_area.address,
            .descriptor_size = sizeof(queue->save_area.address),
        }};
    r = render_call(queue->gpu, DRM_CALL_USER_QUEUE, &create);
    if (r < 0)
        return error_set(error, r, "the driver refused a user queue: %m");
    queue->created = true;
    queue->id = create.created_id;
    return 0;
}

int direct_halt(struct queue *queue)
{
    union user_queue_call destroy = {.in = {.operation = USER_QUEUE_FREE, .queue_id = queue->id}};
    int r = queue->created ? render_call(queue->gpu, DRM_CALL_USER_QUEUE, &destroy) : 0;

    if (r == 0)
        queue->created = false;
    return r;
}

void direct_drop_doorbell(struct queue *queue)
{
    if (queue->doorbell)
        munmap((void *)(uintptr_t)queue->doorbell, memory_round(1)); // NOLINT(performance-no-int-to-ptr)
    gem_close(queue->gpu, queue->doorbell_handle);
}
