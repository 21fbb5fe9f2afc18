/* Writes copies, fills and raw packets to an SDMA queue, and gives programs the ring of either engine. */
#include "client/lib/broker/queue_work.h"

#include "client/lib/broker/buffer.h"
#include "client/lib/broker/queue_compute.h"
#include "client/lib/broker/queue_timing.h"
#include "client/lib/broker/queue_wait.h"
#include "common/base/deadline.h"

#include <errno.h>
#include <inttypes.h>

enum gpuvalet_doorbell gpuvalet_queue_doorbell_kind(const struct gpuvalet_queue *queue)
{
    return queue->direct.page ? GPUVALET_DOORBELL_DIRECT : GPUVALET_DOORBELL_RELAYED;
}

/* Waits until the ring has room for all of the job, so that -EAGAIN or -EINTR leaves none of it there. */
static int write_whole(struct gpuvalet_queue *queue, struct sdma_job *job)
{
    LEASE_WAITER(waiter, atomic_load(&queue->lease->interruptible));
    int r = 0;

    for (uint64_t done = queue_completed(queue); r == 0 && !sdma_has_room(&queue->ring, job);
         done = queue_completed(queue))
        r = queue_await_room(queue, &waiter, done);
    if (r < 0)
        return r;
    while (sdma_write_batch(&queue->ring, job) && job->size > 0)
        continue;
    return queue_ring_doorbell(queue, atomic_load(&queue->ring.pointers->write));
}

/* For a job that may not fit even an empty ring. */
static int write_in_batches(struct gpuvalet_queue *queue, struct sdma_job *job)
{
    LEASE_WAITER(waiter, false);
    int r = 0;

    if (atomic_load(&queue->nonblocking))
        return client_fail(-EMSGSIZE,
                           "a nonblocking queue with a ring of %u bytes cannot take a copy or fill of %" PRIu64
                           " bytes; split it, or make a larger ring",
                           queue->ring.size, job->size);
    while (r == 0 && job->size > 0) {
        uint64_t done = queue_completed(queue);

        r = sdma_write_batch(&queue->ring, job) ? queue_ring_doorbell(queue, atomic_load(&queue->ring.pointers->write))
                                                : queue_await_room(queue, &waiter, done);
    }
    return r;
}

int copy_submit(struct gpuvalet_queue *queue, struct sdma_job job, uint64_t *ticket)
{
    int cancel_state;
    int r = queue_check_open(queue);

    if (r < 0)
        return r;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->submit_lock);
    job.times_address = job.kind == SDMA_COPY || job.kind == SDMA_FILL ? timing_next_slot(queue) : 0;
    r = sdma_fits_ring(&queue->ring, &job) ? write_whole(queue, &job) : write_in_batches(queue, &job);
    if (r == 0 && job.times_address)
        timing_take_slot(queue, queue->ring.submitted);
    if (r == 0 && ticket)
        *ticket = atomic_load(&queue->ring.submitted);
    pthread_mutex_unlock(&queue->submit_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

/* Checked here, because a GPU fault stops every queue of the lease. */
static int check_range(const struct gpuvalet_queue *queue, const struct gpuvalet_buffer *buffer, uint64_t offset,
                       uint64_t size)
{
    int r = lease_check(queue->lease);

    if (r < 0 || (r = lease_check(buffer->lease)) < 0)
        return r;
    if (queue->engine != GPUVALET_SDMA)
        return client_fail(-EINVAL, "copies and fills run on a GPUVALET_SDMA queue");
    if (buffer->lease != queue->lease)
        return client_fail(-EINVAL, "the buffer and the queue belong to different leases");
    if (buffer->memory == GPUVALET_VRAM && buffer->gpu != queue->gpu &&
        !(atomic_load(&buffer->shared_with) >> queue->gpu & 1))
        return client_fail(-EINVAL,
                           "a queue of the lease's GPU %zu cannot reach the VRAM of its GPU %zu; "
                           "call gpuvalet_buffer_share(), or copy through a GTT buffer",
                           queue->gpu, buffer->gpu);
    if (offset > buffer->size || size > buffer->size - offset)
        return client_fail(-EINVAL, "%" PRIu64 " bytes at offset %" PRIu64 " do not fit a buffer of %" PRIu64 " bytes",
                           size, offset, buffer->size);
    return 0;
}

int gpuvalet_queue_copy(struct gpuvalet_queue *queue, struct gpuvalet_buffer *to, uint64_t to_offset,
                        const struct gpuvalet_buffer *from, uint64_t from_offset, uint64_t size, uint64_t *ticket)
{
    struct sdma_job job = {
        .kind = SDMA_COPY, .to = to->address + to_offset, .from = from->address + from_offset, .size = size};
    int r = check_range(queue, to, to_offset, size);

    if (r == 0)
        r = check_range(queue, from, from_offset, size);
    if (r == 0 && job.to < job.from + size && job.from < job.to + size)
        r = client_fail(-EINVAL, "the two ranges of a copy overlap");
    return r < 0 ? r : copy_submit(queue, job, ticket);
}

int gpuvalet_queue_fill(struct gpuvalet_queue *queue, struct gpuvalet_buffer *to, uint64_t offset, uint32_t pattern,
                        uint64_t size, uint64_t *ticket)
{
    struct sdma_job job = {.kind = SDMA_FILL, .to = to->address + offset, .pattern = pattern, .size = size};
    int r = check_range(queue, to, offset, size);

    if (r == 0 && (offset % 4 != 0 || size % 4 != 0))
        r = client_fail(-EINVAL, "a fill's offset and size must be multiples of 4, not %" PRIu64 " and %" PRIu64,
                        offset, size);
    return r < 0 ? r : copy_submit(queue, job, ticket);
}

int gpuvalet_queue_submit(struct gpuvalet_queue *queue, const void *packets, size_t size, uint64_t *ticket)
{
    int r = lease_check(queue->lease);

    if (r < 0)
        return r;
    if (queue->engine == GPUVALET_AQL)
        return compute_submit(queue, packets, size, ticket);
    if (size % 4 != 0 || size > sdma_packets_max(&queue->ring))
        return client_fail(-EINVAL, "cannot submit %zu bytes of packets: give a multiple of 4, up to %u", size,
                           sdma_packets_max(&queue->ring));
    return copy_submit(queue, (struct sdma_job){.kind = SDMA_PACKETS, .packets = packets, .size = size}, ticket);
}

int gpuvalet_queue_version(const struct gpuvalet_queue *queue)
{
    return (int)(queue->engine == GPUVALET_AQL ? queue->aql.gfx_target_version / 10000 : queue->ring.version);
}

void *gpuvalet_queue_ring(struct gpuvalet_queue *queue, size_t *size)
{
    *size = 0;
    if (lease_check(queue->lease) < 0)
        return NULL;
    *size = queue->engine == GPUVALET_AQL ? queue->aql.size : queue->ring.size;
    return queue->engine == GPUVALET_AQL ? (void *)queue->aql.packets : queue->ring.words;
}

uint64_t gpuvalet_queue_read_pointer(const struct gpuvalet_queue *queue)
{
    return queue->lease ? queue_read_pointer(queue) : 0;
}

uint64_t gpuvalet_queue_write_pointer(const struct gpuvalet_queue *queue)
{
    if (!queue->lease)
        return 0;
    return atomic_load(queue->engine == GPUVALET_AQL ? &queue->aql.pointers->write : &queue->ring.pointers->write);
}

int gpuvalet_queue_doorbell(struct gpuvalet_queue *queue, uint64_t write_pointer)
{
    int r = queue_check_open(queue);

    if (r < 0)
        return r;
    if (queue->engine == GPUVALET_AQL)
        return compute_doorbell(queue, write_pointer);
    if (write_pointer % 4 != 0 || write_pointer < gpuvalet_queue_write_pointer(queue) ||
        write_pointer - gpuvalet_queue_read_pointer(queue) >= queue->ring.size)
        return client_fail(-EINVAL,
                           "the write pointer cannot be %" PRIu64 ": it must be a multiple of 4, at least %" PRIu64
                           " and below %" PRIu64,
                           write_pointer, gpuvalet_queue_write_pointer(queue),
                           gpuvalet_queue_read_pointer(queue) + queue->ring.size);
    atomic_store(&queue->ring.pointers->write, write_pointer);
    atomic_store(&queue->own_packets_end, write_pointer);
    return queue_ring_doorbell(queue, write_pointer);
}
