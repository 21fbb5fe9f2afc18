#include "daemon/worker/kfd/queue.h"

#include "daemon/worker/kfd/direct.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>

enum {
    NORMAL_PRIORITY = 7,
    STALL_MS = 20000, /* longer than the 9 s for which another process's failed preemption can hold up the GPU */
    LAST_PAUSE_MS = 4096,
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

/* ENOMEM may be other workers having the spare SDMA queues for a moment. Nothing tells when one is free. */
static int create_when_free(const struct queue *queue, struct kfd_ioctl_create_queue_args *create)
{
    for (int pause_ms = 1;; pause_ms += 1 + pause_ms / 2) {
        int r = kfd_call(queue->gpu->kfd, AMDKFD_IOC_CREATE_QUEUE, create);
        if (r != -ENOMEM || create->queue_type != KFD_IOC_QUEUE_TYPE_SDMA || pause_ms > LAST_PAUSE_MS)
            return r;
        poll(NULL, 0, pause_ms);
    }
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
        .pointers = queue->pointers_memory.bytes,
        .pointers_address = queue->pointers_memory.address,
        .mailbox_address = queue->event.mailbox_address,
        .event_id = queue->event.id,
    };
    return direct ? direct_start(queue, error) : queue_start(queue, &create, error);
}

static int create_sdma(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, bool direct, struct error *error)
{
    *queue = (struct queue){.gpu = gpu};
    int r = kfd_require_copies(gpu, error);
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
    struct kfd_ioctl_update_queue_args update = {
        .ring_base_address = queue->ring_memory.address,
        .queue_id = queue->id,
        .ring_size = (uint32_t)queue->ring_memory.size,
        .queue_percentage = running ? KFD_MAX_QUEUE_PERCENTAGE : 0,
        .queue_priority = NORMAL_PRIORITY,
    };
    int r = kfd_call(queue->gpu->kfd, AMDKFD_IOC_UPDATE_QUEUE, &update);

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
    struct kfd_ioctl_destroy_queue_args destroy = {.queue_id = queue->id};
    int r = queue->created ? kfd_call(queue->gpu->kfd, AMDKFD_IOC_DESTROY_QUEUE, &destroy) : 0;

    queue->created = false;
    return r;
}

int queue_destroy(struct queue *queue)
{
    int r;

    if (queue->doorbell_handle) {
        r = direct_halt(queue);
        direct_drop_doorbell(queue);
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
