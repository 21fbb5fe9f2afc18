/* Packets run within the write that rings their doorbell. Shaders, and packets that wait, go on from a timer. */
#include "tests/emulator/queues/queue.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>

#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"

static const struct timeval at_once = {0, 0}, soon = {0, 1000};

/* The first one from here on that is still mapped. */
struct queue *queue_from(struct queue *queue)
{
    while (queue && queue->unmapped)
        queue = TAILQ_NEXT(queue, link);
    return queue;
}

struct queue *queue_find(struct gpu *gpu, uint32_t doorbell)
{
    FOR_EACH_QUEUE(queue, gpu)
        if (queue->doorbell == doorbell)
            return queue;
    return NULL;
}

/* It takes the doorbell from any queue that had it. The caller fills in the rest. */
struct queue *queue_map(struct gpu *gpu, uint32_t doorbell)
{
    struct queue *former = queue_find(gpu, doorbell), *queue = zeroed(sizeof(*queue));

    if (former)
        queue_unmap(former);
    queue->gpu = gpu;
    queue->doorbell = doorbell;
    TAILQ_INSERT_TAIL(&gpu->queues, queue, link);
    return queue;
}

/* A packet may unmap queues while they are gone through, so the freeing waits. */
void queue_unmap(struct queue *queue)
{
    dispatch_save(queue);
    queue->unmapped = true;
}

/* Unmaps a ring of the kernel's, and gives up what it was doing. */
void queue_drop_ring(struct queue *ring)
{
    if (queue_has_work(ring)) {
        log_queue(ring, "queue_reset");
        queue_partition(ring)->cleaning = false;
    }
    queue_unmap(ring);
}

static void free_unmapped(struct gpu *gpu)
{
    for (struct queue *queue = TAILQ_FIRST(&gpu->queues), *next; queue; queue = next) {
        next = TAILQ_NEXT(queue, link);
        if (queue->unmapped) {
            TAILQ_REMOVE(&gpu->queues, queue, link);
            free(queue);
        }
    }
}

void queues_reset(struct gpu *gpu)
{
    FOR_EACH_QUEUE(queue, gpu)
        queue_unmap(queue);
    while (!LIST_EMPTY(&gpu->dispatches))
        dispatch_free(LIST_FIRST(&gpu->dispatches));
}

bool queue_has_work(const struct queue *queue)
{
    return queue->ib || queue->read < queue->write;
}

struct partition *queue_partition(const struct queue *queue)
{
    return &queue->gpu->partitions[queue->xcc / queue->gpu->partition_xccs];
}

/* Called before a fence or the read pointer lets the guest see the work. The kernel's own work is not logged. */
void queue_log_work(struct queue *queue)
{
    if (queue->user && !queue->self_test && queue->has_unlogged_work)
        log_queue(queue, "work bytes=%" PRIu64, queue->unlogged_bytes);
    queue->has_unlogged_work = false;
    queue->unlogged_bytes = 0;
}

bool queues_have_waves(struct gpu *gpu)
{
    FOR_EACH_QUEUE(queue, gpu)
        if (queue->dispatch && !queue->stopped && !queue->unmapped)
            return true;
    return false;
}

static void publish_read_pointer(struct queue *queue)
{
    uint64_t value = queue->kind == QUEUE_PM4 ? queue->read % queue->size / 4 : queue->read;

    vm_transfer(queue->gpu, &queue->vm, SHADER_WRITE, queue->read_at, &value, queue->kind == QUEUE_PM4 ? 4 : 8);
}

static void run_queue(struct queue *queue)
{
    static enum progress (*const steps[])(struct queue *) = {
        [QUEUE_PM4] = pm4_step, [QUEUE_AQL] = aql_step, [QUEUE_SDMA] = sdma_step};
    enum progress progress = PACKET_DONE;
    uint64_t first = queue->read;

    while (progress == PACKET_DONE && !queue->stopped && !queue->unmapped && queue_has_work(queue))
        progress = (queue->step ?: steps[queue->kind])(queue);
    if (progress == PACKET_UNKNOWN && !queue->stopped) {
        log_queue(queue, "bad_packet header=0x%08x", packet_word(queue, 0));
        queue->stopped = true;
    }
    queue_log_work(queue);
    if (queue->read != first)
        publish_read_pointer(queue);
}

/* Queues that a packet maps come later in the list, so one pass reaches them. */
void queues_run(struct gpu *gpu)
{
    bool waiting = false;

    FOR_EACH_QUEUE(queue, gpu) {
        run_queue(queue);
        waiting |= !queue->stopped && queue_has_work(queue);
    }
    free_unmapped(gpu);
    if (waiting && !evtimer_pending(gpu->timer, NULL))
        evtimer_add(gpu->timer, &soon);
}

static void on_timer(int, short, void *context)
{
    struct gpu *gpu = context;
    bool hurry = false;

    FOR_EACH_QUEUE(queue, gpu)
        if (queue->dispatch && !queue->stopped)
            hurry |= dispatch_run(queue->dispatch);
    if (hurry)
        evtimer_add(gpu->timer, &at_once);
    queues_run(gpu);
}

void queues_init(struct gpu *gpu, struct event_base *loop)
{
    TAILQ_INIT(&gpu->queues);
    gpu->timer = evtimer_new(loop, on_timer, gpu);
}

/* PM4 counts in words, and AQL gives the index of the last packet. A doorbell with no mapped queue is lost. */
void queue_ring_doorbell(struct gpu *gpu, uint32_t doorbell, uint64_t value)
{
    struct queue *queue = queue_find(gpu, doorbell);

    if (!queue)
        return;
    queue->write = queue->kind == QUEUE_PM4 ? value * 4 : queue->kind == QUEUE_AQL ? value + 1 : value;
    queues_run(gpu);
}
