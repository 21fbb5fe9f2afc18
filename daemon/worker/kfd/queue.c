#include "daemon/worker/kfd/queue.h"

#include "common/base/backoff.h"
#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <assert.h>
#include <errno.h>
#include <sys/mman.h>

enum {
    NORMAL_PRIORITY = 7,
    STALL_MS = 20000, /* longer than the 9 s for which another process's failed preemption can hold up the GPU */
    FREE_QUEUE_WAIT_MS = 12000,
    LONGEST_PAUSE_MS = 1024,
};

static int map_doorbell(struct queue *queue, uint64_t offset, struct error *error)
{
    struct kfd_gpu *gpu = queue->gpu;

    if (!gpu->doorbells) {
        void *doorbells = mmap(NULL, KFD_DOORBELLS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->kfd->fd,
                               (off_t)(offset - offset % KFD_DOORBELLS_SIZE));
        if (doorbells == MAP_FAILED)
            return error_set(error, -errno, "cannot map the GPU's doorbells: %m");
        gpu->doorbells = doorbells;
    }
    queue->doorbell = gpu->doorbells + offset % KFD_DOORBELLS_SIZE / sizeof(*gpu->doorbells);
    return 0;
}

/* ENOMEM may mean that other workers have the spare SDMA queues for a moment. No event says when one is free. */
static int create_when_free(const struct queue *queue, struct kfd_ioctl_create_queue_args *create)
{
    struct backoff backoff = backoff_start(FREE_QUEUE_WAIT_MS, LONGEST_PAUSE_MS);
    int r;

    do
        r = kfd_ioctl(queue->gpu->kfd, AMDKFD_IOC_CREATE_QUEUE, create);
    while (r == -ENOMEM && create->queue_type == KFD_IOC_QUEUE_TYPE_SDMA && backoff_wait(&backoff));
    return r;
}

int queue_start(struct queue *queue, struct kfd_ioctl_create_queue_args *create, struct error *error)
{
    create->ring_base_address = queue->ring_memory.address;
    create->ring_size = (uint32_t)queue->ring_memory.size;
    create->gpu_id = queue->gpu->id;
    create->queue_percentage = KFD_MAX_QUEUE_PERCENTAGE;
    create->queue_priority = NORMAL_PRIORITY;
    int r = create_when_free(queue, create);
    if (r < 0)
        return error_set(
            error, r, "the driver refused an %s queue: %m%s", queue->aql.pointers ? "AQL" : "SDMA",
            r == -ENOMEM || r == -ENOSPC || r == -EPERM ? "; all of the queues that it allows may be in use" : "");
    queue->created = true;
    queue->id = create->queue_id;
    return map_doorbell(queue, create->doorbell_offset, error);
}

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

/* Gives the driver a DRM user queue, with a doorbell page that no earlier queue has had. */
static int start_direct(struct queue *queue, struct error *error)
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
    r = render_ioctl(queue->gpu, DRM_CALL_USER_QUEUE, &create);
    if (r < 0)
        return error_set(error, r, "the driver refused a user queue: %m");
    queue->created = true;
    queue->id = create.created_id;
    return 0;
}

static int start(struct queue *queue, uint32_t ring_size, bool direct, struct error *error)
{
    struct kfd_ioctl_create_queue_args create = {
        .write_pointer_address = queue->pointers_memory.address + offsetof(struct sdma_pointers, write),
        .read_pointer_address = queue->pointers_memory.address + offsetof(struct sdma_pointers, read),
        .queue_type = KFD_IOC_QUEUE_TYPE_SDMA,
    };

    queue->ring = (struct sdma_ring){
        .words = queue->ring_memory.bytes,
        .size = ring_size,
        .version = queue->gpu->sdma_version,
        .gfx_target_version = queue->gpu->gfx_target_version,
        .hdp_flush = sdma_wants_hdp_flush(queue->gpu->gfx_target_version, queue->gpu->xgmi_to_cpu),
        .pointers = queue->pointers_memory.bytes,
        .pointers_address = queue->pointers_memory.address,
        .mailbox_address = queue->event.mailbox_address,
        .event_id = queue->event.id,
    };
    return direct ? start_direct(queue, error) : queue_start(queue, &create, error);
}

static int create_sdma(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, bool direct, struct error *error)
{
    *queue = (struct queue){.gpu = gpu};
    int r = kfd_require_sdma(gpu, error);
    /* The driver wants the ring to be one whole mapping, and the pointers to lie in a mapping of one page. */
    if (r == 0)
        r = memory_allocate(&queue->ring_memory, gpu, MEMORY_CONTROL, ring_size, error);
    if (r == 0)
        r = memory_allocate(&queue->pointers_memory, gpu, MEMORY_CONTROL, sizeof(struct sdma_pointers), error);
    if (r == 0)
        r = event_create(gpu->kfd, &queue->event, error);
    if (r == 0)
        r = start(queue, ring_size, direct, error);
    if (r < 0)
        (void)queue_destroy(queue);
    return r;
}

int queue_create(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error)
{
    return create_sdma(queue, gpu, ring_size, false, error);
}

int queue_create_direct(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error)
{
    return create_sdma(queue, gpu, ring_size, true, error);
}

int queue_set_running(struct queue *queue, bool running, struct error *error)
{
    assert(!queue->doorbell_handle);

    struct kfd_ioctl_update_queue_args update = {
        .ring_base_address = queue->ring_memory.address,
        .queue_id = queue->id,
        .ring_size = (uint32_t)queue->ring_memory.size,
        .queue_percentage = running ? KFD_MAX_QUEUE_PERCENTAGE : 0,
        .queue_priority = NORMAL_PRIORITY,
    };
    int r = kfd_ioctl(queue->gpu->kfd, AMDKFD_IOC_UPDATE_QUEUE, &update);

    return r < 0 ? error_set(error, r, "cannot %s a queue: %m", running ? "resume" : "pause") : 0;
}

int queue_wait(struct queue *queue, uint64_t ticket, struct error *error)
{
    while (sdma_completed(&queue->ring) < ticket) {
        int r = event_wait(queue->gpu->kfd, &queue->event, STALL_MS, error);
        if (r < 0)
            return r;
    }
    return 0;
}

int queue_run(struct queue *queue, struct sdma_job job, struct error *error)
{
    assert(queue->ring.pointers);
    do {
        if (!sdma_write_batch(&queue->ring, &job))
            return error_set(error, -EIO, "the GPU completes work but does not advance its read pointer");
        hardware_doorbell_write(queue->doorbell, queue->ring.pointers->write);
        /* One batch stays queued behind the one that runs. The smallest ring holds several. */
        int r = queue_wait(queue, queue->ring.submitted - (job.size > 0), error);
        if (r < 0)
            return r;
    } while (job.size > 0);
    return 0;
}

int queue_remove(struct queue *queue)
{
    assert(!queue->doorbell_handle);

    struct kfd_ioctl_destroy_queue_args destroy = {.queue_id = queue->id};
    int r = queue->created ? kfd_ioctl(queue->gpu->kfd, AMDKFD_IOC_DESTROY_QUEUE, &destroy) : 0;

    queue->created = false;
    return r;
}

int queue_remove_direct(struct queue *queue)
{
    assert(queue->doorbell_handle);

    union user_queue_call destroy = {.in = {.operation = USER_QUEUE_FREE, .queue_id = queue->id}};
    int r = queue->created ? render_ioctl(queue->gpu, DRM_CALL_USER_QUEUE, &destroy) : 0;

    if (r == 0)
        queue->created = false;
    return r;
}

static void drop_direct_doorbell(struct queue *queue)
{
    if (queue->doorbell)
        munmap((void *)(uintptr_t)queue->doorbell, memory_round(1)); // NOLINT(performance-no-int-to-ptr)
    gem_close(queue->gpu, queue->doorbell_handle);
}

int queue_destroy(struct queue *queue)
{
    int r;

    if (queue->doorbell_handle) {
        r = queue_remove_direct(queue);
        drop_direct_doorbell(queue);
    } else {
        r = queue_remove(queue);
    }
    if (r == 0 && queue->gpu) {
        event_destroy(queue->gpu->kfd, &queue->event);
        memory_free(&queue->save_area);
        memory_free(&queue->eop_memory);
        memory_free(&queue->arguments_memory);
        memory_free(&queue->pointers_memory);
        memory_free(&queue->ring_memory);
    }
    *queue = (struct queue){0};
    return r;
}
