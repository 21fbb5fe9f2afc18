#include "daemon/worker/server/queues.h"

#include "daemon/worker/kfd/compute_queue.h"
#include "daemon/worker/server/dependencies.h"
#include "daemon/worker/server/doorbells.h"
#include "daemon/worker/server/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    RING_DEFAULT = 256 << 10,
    RING_MAX = 8 << 20,
};

static uint64_t count_queues(const struct client *client, const struct kfd_gpu *gpu, bool compute)
{
    const struct client_queue *queue;
    uint64_t count = 0;

    LIST_FOREACH(queue, &client->queues, link)
        count += queue->queue.gpu == gpu && (queue->queue.aql.pointers != NULL) == compute;
    return count;
}

/* Other workers read the queue counts only of a shared lease, which has one GPU. */
void client_publish_usage(struct client *client)
{
    const struct usage_view *usage_view = &client->accounting.usage_view;

    accounting_publish(&client->accounting);
    usage_view_publish(usage_view, RESOURCE_SDMA_QUEUES, count_queues(client, &client->kfd.gpus[0], false));
    usage_view_publish(usage_view, RESOURCE_AQL_QUEUES, count_queues(client, &client->kfd.gpus[0], true));
    usage_view_publish(usage_view, RESOURCE_OWN_QUEUES, 0);
}

static int admit_queue(struct client *client, const Worker__CreateQueue *request, struct kfd_gpu *gpu,
                       uint64_t ring_size, struct error *error)
{
    bool compute = request->engine == WORKER__CREATE_QUEUE__ENGINE__AQL;
    uint64_t page = memory_round(1);

    if (!compute && request->engine != WORKER__CREATE_QUEUE__ENGINE__SDMA)
        return error_set(error, -EINVAL, "there is no engine %d: ask for SDMA or AQL", (int)request->engine);
    if (ring_size < page || ring_size > RING_MAX || (ring_size & (ring_size - 1)) != 0)
        return error_set(error, -EINVAL,
                         "a ring cannot have %" PRIu64 " bytes: give a power of two from %" PRIu64 " to %d", ring_size,
                         page, RING_MAX);
    int r = accounting_reserve_queue(&client->accounting, gpu, compute ? RESOURCE_AQL_QUEUES : RESOURCE_SDMA_QUEUES,
                                     count_queues(client, gpu, compute), error);
    if (r < 0)
        return r;
    if (compute)
        return accounting_reserve(&client->accounting, gpu, MEMORY_CONTROL,
                                  ring_size + page + compute_queue_extra_size(gpu), 5, error);
    return accounting_reserve(&client->accounting, gpu, MEMORY_CONTROL, ring_size + page, 2, error);
}

static int add_copy(struct frame_fds *fds, int fd, struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    return copy < 0 ? error_set(error, -errno, "cannot copy a descriptor: %m") : frame_fds_add(fds, copy);
}

static int export_compute_memory(struct accounting *accounting, const struct queue *queue, struct frame_fds *fds,
                                 struct error *error)
{
    int r = accounting_count(accounting, &queue->save_area, error);

    if (r == 0 && queue->eop_memory.size > 0)
        r = accounting_count(accounting, &queue->eop_memory, error);
    return r < 0 ? r : frame_fds_add(fds, accounting_export(accounting, &queue->arguments_memory, error));
}

/* In the order of Queue.Descriptor. */
static int export_queue(struct client *client, struct client_queue *queue, struct frame_fds *fds, struct error *error)
{
    int r = frame_fds_add(fds, accounting_export(&client->accounting, &queue->queue.ring_memory, error));

    if (r == 0)
        r = frame_fds_add(fds, accounting_export(&client->accounting, &queue->queue.pointers_memory, error));
    if (r == 0)
        r = relay_start(&queue->relay, queue->queue.doorbell, error);
    queue->relay.gpu = queue->queue.gpu;
    queue->relay.watchdog = &client->watchdog;
    queue->relay.progress = &queue->progress;
    if (r == 0)
        r = add_copy(fds, queue->relay.page_fd, error);
    if (r == 0)
        r = add_copy(fds, queue->relay.kick_fd, error);
    if (r == 0)
        r = notifier_start(&queue->notifier, &queue->queue, queue->relay.page, client->watchdog.wake_fd,
                           &fds->fd[fds->count], error);
    if (r == 0)
        fds->count += NOTIFIER_SOCKETS;
    if (r == 0 && queue->queue.aql.pointers)
        r = export_compute_memory(&client->accounting, &queue->queue, fds, error);
    if (r == 0 && queue->queue.doorbell_handle)
        r = frame_fds_add(fds, doorbell_export(client, &queue->queue, error));
    return r;
}

static int drop_queue(struct client *client, struct client_queue *queue)
{
    notifier_stop(&queue->notifier);
    /* The relay stops first, since the next queue may get the same hardware doorbell. */
    relay_stop(&queue->relay);
    accounting_note_free(&client->accounting, queue->queue.ring_memory.size + queue->queue.save_area.size);
    client_keep_counter(client, queue);
    int r = queue_destroy(&queue->queue);
    if (r < 0)
        client->broken = true;
    else
        client_free_scratch(client, queue);
    client_drop_dependencies(client, queue);
    free(queue);
    return r;
}

static void describe_queue(const struct queue *queue, Worker__Queue *reply)
{
    reply->ring_size = (uint32_t)queue->ring_memory.size;
    reply->sdma_version = queue->ring.version;
    reply->pointers_address = queue->pointers_memory.address;
    reply->mailbox_address = queue->event.mailbox_address;
    reply->event_id = queue->event.id;
    reply->has_gfx_target_version = true;
    reply->gfx_target_version = queue->gpu->gfx_target_version;
    reply->target = queue->gpu->shape.target;
    reply->has_arguments_address = queue->aql.pointers != NULL;
    reply->arguments_address = queue->arguments_memory.address;
    reply->has_hdp_flush = reply->hdp_flush = queue->ring.hdp_flush;
    reply->has_direct = reply->direct = queue->doorbell_handle != 0;
}

/* Falls back to a relayed doorbell when the driver or the registry has no room for another doorbell page. */
static int create_queue(struct client *client, const Worker__CreateQueue *request, struct client_queue *queue,
                        struct kfd_gpu *gpu, uint32_t ring_size, struct error *error)
{
    if (request->engine == WORKER__CREATE_QUEUE__ENGINE__AQL)
        return compute_queue_create(&queue->queue, gpu, ring_size, error);
    if (request->direct && gpu->direct && doorbell_find_entry(client) >= 0 &&
        queue_create_direct(&queue->queue, gpu, ring_size, error) == 0) {
        atomic_store(&queue->progress.watched, true);
        return 0;
    }
    return queue_create(&queue->queue, gpu, ring_size, error);
}

int client_create_queue(struct client *client, const Worker__CreateQueue *request, Worker__Queue *reply,
                        struct frame_fds *fds, struct error *error)
{
    uint64_t ring_size = request->has_ring_size ? request->ring_size : RING_DEFAULT;
    struct kfd_gpu *gpu;
    int r = client_gpu(client, request->gpu, &gpu, error);

    if (r == 0)
        r = admit_queue(client, request, gpu, ring_size, error);
    if (r < 0)
        return r;
    struct client_queue *queue = calloc(1, sizeof(*queue));
    if (!queue)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    r = create_queue(client, request, queue, gpu, (uint32_t)ring_size, error);
    /* A new queue starts running, but is empty until the client gets it. */
    if (r == 0 && client->timeslice.paused && (r = queue_set_running(&queue->queue, false, error)) < 0)
        client->broken = true;
    if (r == 0)
        r = export_queue(client, queue, fds, error);
    if (r < 0) {
        (void)drop_queue(client, queue);
        return r;
    }
    reply->id = queue->id = ++client->last_id;
    describe_queue(&queue->queue, reply);
    LIST_INSERT_HEAD(&client->queues, queue, link);
    return 0;
}

int client_destroy_queue(struct client *client, uint64_t id, struct error *error)
{
    struct client_queue *queue = client_find_queue(client, id, error);

    if (!queue)
        return -ENOENT;
    LIST_REMOVE(queue, link);
    int r = drop_queue(client, queue);
    return r < 0 ? error_set(error, r, "the driver could not stop the queue: %m") : 0;
}
