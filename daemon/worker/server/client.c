#include "daemon/worker/server/client.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/base/spin.h"
#include "daemon/worker/kfd/clear.h"
#include "daemon/worker/kfd/compute_queue.h"
#include "daemon/worker/kfd/direct.h"

#include <fcntl.h>
#include <inttypes.h>

enum {
    RING_DEFAULT = 256 << 10,
    RING_MAX = 8 << 20,
};

int session_gpu(struct session *session, uint32_t index, struct kfd_gpu **gpu, struct error *error)
{
    *gpu = &session->kfd.gpus[index < session->kfd.gpu_count ? index : 0];
    if (index >= session->kfd.gpu_count)
        return error_set(error, -EINVAL, "the lease has no GPU %u: it has %zu, counted from 0", index,
                         session->kfd.gpu_count);
    if (session->hung)
        return error_set(error, -EDEADLK, "%s", session->hang.text);
    return events_check(&session->kfd, error);
}

static int set_running(const struct session *session, struct queue *queue, bool running, struct error *error)
{
    if (!queue->doorbell_handle)
        return queue_set_running(queue, running, error);
    int r = session->hung ? direct_halt(queue) : 0;
    return r < 0 ? error_set(error, r, "cannot stop a queue: %m") : 0;
}

int session_set_running(struct session *session, const struct kfd_gpu *gpu, bool running, struct error *error)
{
    uint64_t now_ms = monotonic_ns() / 1000000;
    struct client_queue *queue;

    if (session->pace.paused)
        return 0;
    if (!running)
        session->paused_at_ms = now_ms;
    LIST_FOREACH(queue, &session->queues, link) {
        if (queue->queue.gpu != gpu || queue->halted)
            continue;
        /* A pause is no part of a hang. */
        queue->progress.since_ms += now_ms - session->paused_at_ms;
        int r = set_running(session, &queue->queue, running, error);
        if (r < 0) {
            session->broken = true;
            return r;
        }
    }
    return 0;
}

int client_queue_halt(struct client_queue *queue, struct error *error)
{
    queue->halted = true;
    if (queue->queue.doorbell_handle)
        return direct_halt(&queue->queue);
    /* After a reset, update_queue takes everybody's queues off the GPU, refuses us, and puts none back. */
    if (events_check(queue->queue.gpu->kfd, error) != -EIO)
        return queue_set_running(&queue->queue, false, error);
    int r = queue_remove(&queue->queue);
    return r < 0 ? error_set(error, r, "cannot remove a queue after a reset: %m") : 0;
}

static int allocate_vram(struct session *session, struct memory *memory, struct kfd_gpu *gpu, uint64_t size,
                         struct error *error)
{
    share_await_turn(&session->ledger.share);
    int r = session_set_running(session, gpu, false, error);
    if (r < 0)
        return r;
    r = clear_allocate_vram(memory, gpu, size, error);
    int resumed = session_set_running(session, gpu, true, error);
    return resumed < 0 ? resumed : r;
}

static int add_fd(struct frame_fds *fds, int fd)
{
    if (fd < 0)
        return fd;
    fds->fd[fds->count++] = fd;
    return 0;
}

static int admit_buffer(struct session *session, const Worker__Allocate *request, struct kfd_gpu **gpu,
                        enum memory_kind *kind, struct error *error)
{
    int r = session_gpu(session, request->gpu, gpu, error);

    *kind = request->memory == WORKER__ALLOCATE__MEMORY__VRAM ? MEMORY_VRAM : MEMORY_GTT;
    if (r < 0)
        return r;
    if (request->memory != WORKER__ALLOCATE__MEMORY__VRAM && request->memory != WORKER__ALLOCATE__MEMORY__GTT)
        return error_set(error, -EINVAL, "there is no kind of memory %d: ask for VRAM or GTT", (int)request->memory);
    if (request->size == 0)
        return error_set(error, -EINVAL, "a buffer needs at least one byte");
    return ledger_admit(&session->ledger, *gpu, *kind, request->size, 1, error);
}

int session_allocate(struct session *session, const Worker__Allocate *request, Worker__Buffer *reply,
                     struct frame_fds *fds, struct error *error)
{
    struct kfd_gpu *gpu;
    enum memory_kind kind;
    int r = admit_buffer(session, request, &gpu, &kind, error);

    if (r < 0)
        return r;
    struct client_buffer *buffer = calloc(1, sizeof(*buffer));
    if (!buffer)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    /* GTT pages come zeroed from every kernel. */
    r = kind == MEMORY_VRAM && !session->kfd.has_direct
            ? allocate_vram(session, &buffer->memory, gpu, request->size, error)
            : memory_allocate(&buffer->memory, gpu, kind, request->size, error);
    if (r == 0)
        r = add_fd(fds, ledger_export(&session->ledger, &buffer->memory, error));
    if (r < 0) {
        memory_free(&buffer->memory);
        free(buffer);
        return r;
    }
    reply->id = buffer->id = ++session->last_id;
    reply->address = buffer->memory.address;
    reply->size = buffer->memory.size;
    reply->mappable = memory_is_mappable(&buffer->memory);
    LIST_INSERT_HEAD(&session->buffers, buffer, link);
    return 0;
}

int session_free_buffer(struct session *session, uint64_t id, struct error *error)
{
    struct client_buffer *buffer;

    LIST_FOREACH(buffer, &session->buffers, link) {
        if (buffer->id != id)
            continue;
        LIST_REMOVE(buffer, link);
        if (buffer->imported)
            ledger_let_go(&session->ledger, &buffer->memory);
        ledger_note_free(&session->ledger, buffer->memory.size);
        memory_free(&buffer->memory);
        free(buffer);
        return 0;
    }
    return error_set(error, -ENOENT, "there is no buffer %" PRIu64, id);
}

static uint64_t count_queues(const struct session *session, const struct kfd_gpu *gpu, bool compute)
{
    const struct client_queue *queue;
    uint64_t count = 0;

    LIST_FOREACH(queue, &session->queues, link)
        count += queue->queue.gpu == gpu && (queue->queue.aql.pointers != NULL) == compute;
    return count;
}

/* The others heed the queues of a shared lease only, which has one GPU. */
void session_publish(struct session *session)
{
    const struct share *share = &session->ledger.share;

    ledger_publish(&session->ledger);
    share_publish(share, RESOURCE_SDMA_QUEUES, count_queues(session, &session->kfd.gpus[0], false));
    share_publish(share, RESOURCE_AQL_QUEUES, count_queues(session, &session->kfd.gpus[0], true));
    share_publish(share, RESOURCE_OWN_QUEUES, 0);
}

static int admit_queue(struct session *session, const Worker__CreateQueue *request, struct kfd_gpu *gpu,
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
    int r = ledger_admit_queue(&session->ledger, gpu, compute ? RESOURCE_AQL_QUEUES : RESOURCE_SDMA_QUEUES,
                               count_queues(session, gpu, compute), error);
    if (r < 0)
        return r;
    if (compute)
        return ledger_admit(&session->ledger, gpu, MEMORY_CONTROL, ring_size + page + compute_queue_extra_size(gpu), 5,
                            error);
    return ledger_admit(&session->ledger, gpu, MEMORY_CONTROL, ring_size + page, 2, error);
}

static int add_copy(struct frame_fds *fds, int fd, struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    return copy < 0 ? error_set(error, -errno, "cannot copy a descriptor: %m") : add_fd(fds, copy);
}

static int share_compute_memory(struct ledger *ledger, const struct queue *queue, struct frame_fds *fds,
                                struct error *error)
{
    int r = ledger_count(ledger, &queue->save_area, error);

    if (r == 0 && queue->eop_memory.size > 0)
        r = ledger_count(ledger, &queue->eop_memory, error);
    return r < 0 ? r : add_fd(fds, ledger_export(ledger, &queue->arguments_memory, error));
}

/* In the order of Queue.Descriptor. */
static int share_queue(struct session *session, struct client_queue *queue, struct frame_fds *fds, struct error *error)
{
    int r = add_fd(fds, ledger_export(&session->ledger, &queue->queue.ring_memory, error));

    if (r == 0)
        r = add_fd(fds, ledger_export(&session->ledger, &queue->queue.pointers_memory, error));
    if (r == 0)
        r = relay_start(&queue->relay, queue->queue.doorbell, error);
    queue->relay.watchdog = &session->watchdog;
    queue->relay.progress = &queue->progress;
    if (r == 0)
        r = add_copy(fds, queue->relay.page_fd, error);
    if (r == 0)
        r = add_copy(fds, queue->relay.kick_fd, error);
    if (r == 0)
        r = notifier_start(&queue->notifier, &queue->queue, queue->relay.page, session->watchdog.wake_fd,
                           &fds->fd[fds->count], error);
    if (r == 0)
        fds->count += NOTIFIER_SOCKETS;
    if (r == 0 && queue->queue.aql.pointers)
        r = share_compute_memory(&session->ledger, &queue->queue, fds, error);
    if (r == 0 && queue->queue.doorbell_handle)
        r = add_fd(fds, session_export_doorbell(session, &queue->queue, error));
    return r;
}

static int drop_queue(struct session *session, struct client_queue *queue)
{
    notifier_stop(&queue->notifier);
    /* Before the queue goes, since the next one may get its doorbell. */
    relay_stop(&queue->relay);
    ledger_note_free(&session->ledger, queue->queue.ring_memory.size + queue->queue.save_area.size);
    int r = queue_destroy(&queue->queue);
    if (r < 0)
        session->broken = true;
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
    reply->has_direct = reply->direct = queue->doorbell_handle != 0;
}

/* The relay serves where the driver or the book has no room for another doorbell page. */
static int create_queue(struct session *session, const Worker__CreateQueue *request, struct client_queue *queue,
                        struct kfd_gpu *gpu, uint32_t ring_size, struct error *error)
{
    if (request->engine == WORKER__CREATE_QUEUE__ENGINE__AQL)
        return compute_queue_create(&queue->queue, gpu, ring_size, error);
    if (request->direct && gpu->direct && session_find_doorbell_entry(session) >= 0 &&
        queue_create_direct(&queue->queue, gpu, ring_size, error) == 0) {
        atomic_store(&queue->progress.watched, true);
        return 0;
    }
    return queue_create(&queue->queue, gpu, ring_size, error);
}

int session_create_queue(struct session *session, const Worker__CreateQueue *request, Worker__Queue *reply,
                         struct frame_fds *fds, struct error *error)
{
    uint64_t ring_size = request->has_ring_size ? request->ring_size : RING_DEFAULT;
    struct kfd_gpu *gpu;
    int r = session_gpu(session, request->gpu, &gpu, error);

    if (r == 0)
        r = admit_queue(session, request, gpu, ring_size, error);
    if (r < 0)
        return r;
    struct client_queue *queue = calloc(1, sizeof(*queue));
    if (!queue)
        return error_set(error, -ENOMEM, "the worker is out of memory");
    r = create_queue(session, request, queue, gpu, (uint32_t)ring_size, error);
    /* It is empty until the client has it. */
    if (r == 0 && session->pace.paused && (r = queue_set_running(&queue->queue, false, error)) < 0)
        session->broken = true;
    if (r == 0)
        r = share_queue(session, queue, fds, error);
    if (r < 0) {
        (void)drop_queue(session, queue);
        return r;
    }
    reply->id = queue->id = ++session->last_id;
    describe_queue(&queue->queue, reply);
    LIST_INSERT_HEAD(&session->queues, queue, link);
    return 0;
}

int session_destroy_queue(struct session *session, uint64_t id, struct error *error)
{
    struct client_queue *queue;

    LIST_FOREACH(queue, &session->queues, link) {
        if (queue->id != id)
            continue;
        LIST_REMOVE(queue, link);
        int r = drop_queue(session, queue);
        return r < 0 ? error_set(error, r, "the driver could not stop the queue: %m") : 0;
    }
    return error_set(error, -ENOENT, "there is no queue %" PRIu64, id);
}
