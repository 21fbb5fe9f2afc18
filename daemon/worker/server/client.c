#include "daemon/worker/server/client.h"

#include "common/base/clock.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

int client_gpu(struct client *client, uint32_t index, struct kfd_gpu **gpu, struct error *error)
{
    *gpu = &client->kfd.gpus[index < client->kfd.gpu_count ? index : 0];
    if (index >= client->kfd.gpu_count)
        return error_set(error, -EINVAL, "the lease has no GPU %u: it has %zu, counted from 0", index,
                         client->kfd.gpu_count);
    if (client->hung)
        return error_set(error, -EDEADLK, "%s", client->hang.text);
    return events_check(&client->kfd, error);
}

struct client_queue *client_find_queue(const struct client *client, uint64_t id, struct error *error)
{
    struct client_queue *queue;

    LIST_FOREACH(queue, &client->queues, link)
        if (queue->id == id)
            return queue;
    (void)error_set(error, -ENOENT, "there is no queue %" PRIu64, id);
    return NULL;
}

uint64_t client_free_vram(struct client *client, struct kfd_gpu *gpu)
{
    struct allowance vram = accounting_memory_allowance(&client->accounting, gpu, MEMORY_VRAM);
    uint64_t available = kfd_available_vram(gpu);

    return MIN(vram.limit - MIN(vram.limit, vram.used), available);
}

static int set_running(const struct client *client, struct queue *queue, bool running, struct error *error)
{
    if (!queue->doorbell_handle)
        return queue_set_running(queue, running, error);
    int r = client->hung ? queue_remove_direct(queue) : 0;
    return r < 0 ? error_set(error, r, "cannot stop a queue: %m") : 0;
}

int client_set_running(struct client *client, const struct kfd_gpu *gpu, bool running, struct error *error)
{
    uint64_t now_ms = monotonic_ms();
    struct client_queue *queue;

    if (client->timeslice.paused)
        return 0;
    if (!running)
        client->paused_at_ms = now_ms;
    LIST_FOREACH(queue, &client->queues, link) {
        if (queue->queue.gpu != gpu || queue->halted)
            continue;
        /* Time spent paused does not count towards the hang limit. */
        queue->progress.since_ms += now_ms - client->paused_at_ms;
        int r = set_running(client, &queue->queue, running, error);
        if (r < 0) {
            client->broken = true;
            return r;
        }
    }
    return 0;
}

int client_queue_halt(struct client_queue *queue, struct error *error)
{
    assert(!queue->halted);
    queue->halted = true;
    if (queue->queue.doorbell_handle)
        return queue_remove_direct(&queue->queue);
    /* After a reset, update_queue takes everybody's queues off the GPU, refuses us, and puts none back. */
    if (events_check(queue->queue.gpu->kfd, error) != -EIO)
        return queue_set_running(&queue->queue, false, error);
    int r = queue_remove(&queue->queue);
    return r < 0 ? error_set(error, r, "cannot remove a queue after a reset: %m") : 0;
}
