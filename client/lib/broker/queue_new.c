/* Creates and frees queues. */
#include "client/lib/broker/buffer.h"
#include "client/lib/broker/queue.h"
#include "client/lib/broker/retire.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *map_shared(const struct worker_reply *reply, Worker__Queue__Descriptor which, size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, reply->fds.fd[which], 0);

    return bytes == MAP_FAILED ? NULL : bytes;
}

static int take_sdma_ring(struct sdma_ring *ring, const struct worker_reply *reply)
{
    const Worker__Queue *given = reply->message->queue;

    if (given->sdma_version < SDMA_VERSION_MIN || given->sdma_version > SDMA_VERSION_MAX)
        return client_fail(-ENOTSUP, "this libgpuvalet cannot write packets for SDMA %u; upgrade it",
                           given->sdma_version);
    ring->size = given->ring_size;
    ring->version = given->sdma_version;
    ring->gfx_target_version = given->gfx_target_version;
    ring->pointers_address = given->pointers_address;
    ring->hdp_flush = given->hdp_flush;
    ring->mailbox_address = given->mailbox_address;
    ring->event_id = given->event_id;
    ring->words = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__RING, ring->size);
    ring->pointers = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__POINTERS, sizeof(*ring->pointers));
    return ring->words && ring->pointers ? 0 : client_fail(-errno, "cannot map a queue: %m");
}

static int take_aql_ring(struct aql_ring *ring, const struct worker_reply *reply)
{
    const Worker__Queue *given = reply->message->queue;

    if (reply->fds.count <= WORKER__QUEUE__DESCRIPTOR__ARGUMENTS)
        return client_fail(-EPROTO, "the worker's answer holds no AQL queue");
    ring->size = given->ring_size;
    ring->gfx_target_version = given->gfx_target_version;
    ring->pointers_address = given->pointers_address;
    ring->arguments_address = given->arguments_address;
    ring->packets = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__RING, ring->size);
    ring->pointers = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__POINTERS, sizeof(*ring->pointers));
    ring->arguments = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__ARGUMENTS, AQL_ARGUMENTS_SIZE);
    return ring->packets && ring->pointers && ring->arguments ? 0 : client_fail(-errno, "cannot map a queue: %m");
}

static int take_queue(struct gpuvalet_queue *queue, struct worker_reply *reply)
{
    const Worker__Queue *given = reply->message->queue;

    if (!given || reply->fds.count <= WORKER__QUEUE__DESCRIPTOR__WAKE)
        return client_fail(-EPROTO, "the worker's answer holds no queue");
    queue->id = given->id;
    _Static_assert((int)SDMA_RING_MIN == (int)AQL_RING_MIN, "one check serves both engines");
    if (given->ring_size < SDMA_RING_MIN || (given->ring_size & (given->ring_size - 1)) != 0)
        return client_fail(-EPROTO, "the worker's answer holds an impossible ring");
    (void)snprintf(queue->target, sizeof(queue->target), "%s", given->target ? given->target : "");
    queue->kick = worker_reply_take_fd(reply, WORKER__QUEUE__DESCRIPTOR__KICK);
    queue->completion = worker_reply_take_fd(reply, WORKER__QUEUE__DESCRIPTOR__COMPLETION);
    queue->wake = worker_reply_take_fd(reply, WORKER__QUEUE__DESCRIPTOR__WAKE);
    queue->doorbell = map_shared(reply, WORKER__QUEUE__DESCRIPTOR__DOORBELL, sizeof(*queue->doorbell));
    if (!queue->doorbell)
        return client_fail(-errno, "cannot map a queue: %m");
    if (given->direct)
        direct_doorbell_open(&queue->direct, reply->fds.fd[reply->fds.count - 1], queue->wake);
    return queue->engine == GPUVALET_AQL ? take_aql_ring(&queue->aql, reply) : take_sdma_ring(&queue->ring, reply);
}

static int create(struct gpuvalet_queue *queue, size_t ring_size)
{
    Worker__CreateQueue wanted = WORKER__CREATE_QUEUE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.gpu = queue->gpu < UINT32_MAX ? (uint32_t)queue->gpu : UINT32_MAX;
    wanted.engine =
        queue->engine == GPUVALET_AQL ? WORKER__CREATE_QUEUE__ENGINE__AQL : WORKER__CREATE_QUEUE__ENGINE__SDMA;
    wanted.has_ring_size = ring_size != 0;
    wanted.ring_size = ring_size;
    wanted.has_direct = wanted.direct = true;
    request.body_case = WORKER__REQUEST__BODY_CREATE_QUEUE;
    request.create_queue = &wanted;
    int r = retire_call(queue->lease, &request, NULL, &reply);
    if (r == 0)
        r = take_queue(queue, &reply);
    worker_reply_free(&reply);
    return r;
}

static void unmap_ring(struct gpuvalet_queue *queue)
{
    if (queue->ring.words)
        munmap(queue->ring.words, queue->ring.size);
    if (queue->aql.packets)
        munmap(queue->aql.packets, queue->aql.size);
    if (queue->aql.arguments)
        munmap(queue->aql.arguments, AQL_ARGUMENTS_SIZE);
    queue->ring.words = NULL;
    queue->aql.packets = NULL;
    queue->aql.arguments = NULL;
}

static void queue_abandon(void *object)
{
    struct gpuvalet_queue *queue = object;
    const int fds[] = {queue->kick, queue->completion, queue->wake};

    pthread_mutex_lock(&queue->lease->broker.lock);
    if (queue->entry.le_prev)
        LIST_REMOVE(queue, entry);
    pthread_mutex_unlock(&queue->lease->broker.lock);
    direct_doorbell_close(&queue->direct);
    for (size_t i = 0; i < sizeof(fds) / sizeof(fds[0]); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    unmap_ring(queue);
    if (queue->ring.pointers)
        munmap(queue->ring.pointers, sizeof(*queue->ring.pointers));
    if (queue->aql.pointers)
        munmap(queue->aql.pointers, sizeof(*queue->aql.pointers));
    if (queue->doorbell)
        munmap(queue->doorbell, sizeof(*queue->doorbell));
    free(queue->timing);
    lease_free_handle(queue->lease, queue, sizeof(*queue));
}

/* The queue leaves the lease's list only once the worker has stopped it, or memory that it uses could be given back.
 * The worker's accounts wait for this process's mappings, so those of the large parts go first. */
static void destroy(struct gpuvalet_queue *queue)
{
    Worker__Request request = WORKER__REQUEST__INIT;

    request.body_case = WORKER__REQUEST__BODY_DESTROY_QUEUE;
    request.destroy_queue = queue->id;
    direct_doorbell_close(&queue->direct);
    unmap_ring(queue);
    if (queue->id != 0)
        broker_notify(queue->lease, &request);
    queue_abandon(queue);
}

int gpuvalet_queue_new(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_engine engine, size_t ring_size,
                       struct gpuvalet_queue **queue)
{
    int r = lease_check(lease);

    *queue = NULL;
    if (r < 0)
        return r;
    if (engine != GPUVALET_SDMA && engine != GPUVALET_AQL)
        return client_fail(-EINVAL, "%d is no engine; use GPUVALET_SDMA or GPUVALET_AQL", (int)engine);
    struct gpuvalet_queue *made = lease_new_handle(lease, sizeof(*made));
    if (!made)
        return client_fail_memory();
    *made = (struct gpuvalet_queue){
        .lease = lease,
        .gpu = gpu,
        .engine = engine,
        .kick = -1,
        .completion = -1,
        .wake = -1,
        .submit_lock = PTHREAD_MUTEX_INITIALIZER,
        .wait_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    r = create(made, ring_size);
    if (r < 0) {
        destroy(made);
        return r;
    }
    lease_add_resource(lease, &made->resource, made, queue_abandon);
    pthread_mutex_lock(&lease->broker.lock);
    LIST_INSERT_HEAD(&lease->broker.queues, made, entry);
    pthread_mutex_unlock(&lease->broker.lock);
    *queue = made;
    return 0;
}

void gpuvalet_queue_free(struct gpuvalet_queue *queue)
{
    struct gpuvalet_lease *lease = queue ? lease_begin_free(&queue->lease) : NULL;

    if (!lease)
        return;
    lease_remove_resource(lease, &queue->resource);
    struct gpuvalet_buffer *times = queue->times;
    destroy(queue);
    if (times)
        buffer_free_own(times);
    retire_collect(lease);
    lease_end_free(lease);
}
