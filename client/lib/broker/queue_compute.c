#include "client/lib/broker/queue_compute.h"

#include "client/lib/broker/code.h"
#include "client/lib/broker/queue_timing.h"
#include "client/lib/broker/queue_wait.h"
#include "client/lib/broker/retire.h"

#include <errno.h>
#include <inttypes.h>

struct work {
    const struct aql_kernel *kernel; /* NULL for packets */
    struct aql_launch launch;
    const void *packets;
    size_t size;
    bool may_be_timed;
};

static bool try_to_write(struct gpuvalet_queue *queue, const struct work *work)
{
    uint64_t loads = queue->lease->broker.code_loads;

    /* New code may have the address of freed code, which the GPU's instruction cache could still hold. */
    if (queue->code_loads != loads && !aql_write_forget_code(&queue->aql))
        return false;
    queue->code_loads = loads;
    return work->kernel ? aql_write_launch(&queue->aql, work->kernel, &work->launch)
                        : aql_write_packets(&queue->aql, work->packets, work->size);
}

/* The doorbell rings after a failure too: a flush of the caches may be in the ring, and would look like a hang. */
static int write_work(struct gpuvalet_queue *queue, const struct work *work)
{
    LEASE_WAITER(waiter, atomic_load(&queue->lease->interruptible));
    int r = 0;

    for (uint64_t done = queue_completed(queue); r == 0 && !try_to_write(queue, work); done = queue_completed(queue))
        r = queue_await_room(queue, &waiter, done);
    int rung = queue_ring_doorbell(queue, aql_doorbell_value(&queue->aql));
    return r < 0 ? r : rung;
}

static int submit(struct gpuvalet_queue *queue, struct work *work, uint64_t *ticket)
{
    int cancel_state;
    int r = queue_check_open(queue);

    if (r < 0)
        return r;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->submit_lock);
    work->launch.times_address = work->may_be_timed ? timing_next_slot(queue) : 0;
    r = write_work(queue, work);
    if (r == 0 && work->launch.times_address)
        timing_take_slot(queue, queue->aql.submitted);
    if (r == 0 && ticket)
        *ticket = queue->aql.submitted;
    pthread_mutex_unlock(&queue->submit_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

static int check_kernel(const struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel)
{
    int r = lease_check(queue->lease);

    if (r < 0)
        return r;
    if (!kernel->code)
        return client_fail(-EBADF, "the kernel's code object has been freed; load it again");
    if (queue->engine != GPUVALET_AQL)
        return client_fail(-EINVAL, "kernels run on a GPUVALET_AQL queue");
    if (kernel->code->lease != queue->lease || kernel->code->gpu != queue->gpu)
        return client_fail(-EINVAL, "\"%s\" was loaded for another lease or GPU than the queue's", kernel->name);
    return 0;
}

static int reserve_scratch(struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel, uint32_t item_size,
                           bool nonblocking)
{
    Worker__ReserveScratch wanted = WORKER__RESERVE_SCRATCH__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};
    uint64_t reserved = queue->scratch_size;

    wanted.queue = queue->id;
    wanted.wave_size = (uint64_t)item_size * kernel->aql.wave_size;
    if (wanted.wave_size <= reserved)
        return 0;
    request.body_case = WORKER__REQUEST__BODY_RESERVE_SCRATCH;
    request.reserve_scratch = &wanted;
    int r = (nonblocking ? retire_call_nonblocking : retire_call)(queue->lease, &request, NULL, &reply);
    worker_reply_free(&reply);
    if (r < 0)
        return client_fail(r, "\"%.100s\" needs %u bytes of scratch memory for each work-item: %s", kernel->name,
                           item_size, client_error());
    /* Should another thread have reserved more meanwhile, it is only asked for again. */
    queue->scratch_size = wanted.wave_size;
    return 0;
}

int gpuvalet_queue_reserve_scratch(struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel)
{
    int r = check_kernel(queue, kernel);

    return r < 0 ? r : reserve_scratch(queue, kernel, gpuvalet_kernel_scratch_size(kernel), false);
}

int gpuvalet_queue_launch(struct gpuvalet_queue *queue, const struct gpuvalet_kernel *kernel, const uint32_t grid[3],
                          const uint32_t workgroup[3], uint32_t dynamic_lds, const void *arguments, size_t size,
                          uint64_t *ticket)
{
    struct work work = {.kernel = &kernel->aql,
                        .launch = {.grid = {grid[0], grid[1], grid[2]},
                                   .workgroup = {workgroup[0], workgroup[1], workgroup[2]},
                                   .dynamic_lds = dynamic_lds,
                                   .arguments = arguments,
                                   .arguments_size = size,
                                   .scratch_size = gpuvalet_kernel_scratch_size(kernel)},
                        .may_be_timed = true};
    char reason[256];
    int r = check_kernel(queue, kernel);

    if (r < 0)
        return r;
    if (aql_check_launch(work.kernel, &work.launch, reason, sizeof(reason)) < 0)
        return client_fail(-EINVAL, "cannot launch \"%s\": %s", kernel->name, reason);
    r = reserve_scratch(queue, kernel, work.launch.scratch_size, atomic_load(&queue->nonblocking));
    return r < 0 ? r : submit(queue, &work, ticket);
}

int compute_await(struct gpuvalet_queue *queue, const struct dependency *dependency)
{
    struct work work = {.kernel = &queue->await_kernel,
                        .launch = {.grid = {1, 1, 1}, .workgroup = {1, 1, 1}, .arguments = dependency}};

    return submit(queue, &work, NULL);
}

int compute_submit(struct gpuvalet_queue *queue, const void *packets, size_t size, uint64_t *ticket)
{
    if (size % AQL_PACKET_SIZE != 0 || size > queue->aql.size / 4)
        return client_fail(-EINVAL, "cannot submit %zu bytes of packets: give a multiple of %d, up to %u", size,
                           AQL_PACKET_SIZE, queue->aql.size / 4);
    return submit(queue, &(struct work){.packets = packets, .size = size}, ticket);
}

int compute_doorbell(struct gpuvalet_queue *queue, uint64_t write_pointer)
{
    uint64_t least = queue->aql.pointers->write;
    uint64_t end = queue->aql.pointers->read + queue->aql.size / AQL_PACKET_SIZE;

    if (write_pointer < least || write_pointer >= end)
        return client_fail(-EINVAL,
                           "the write pointer cannot be %" PRIu64 ": it counts packets, and must be at least %" PRIu64
                           " and below %" PRIu64,
                           write_pointer, least, end);
    queue->aql.pointers->write = write_pointer;
    atomic_store(&queue->own_packets_end, write_pointer);
    return queue_ring_doorbell(queue, aql_doorbell_value(&queue->aql));
}

const char *gpuvalet_queue_target(const struct gpuvalet_queue *queue)
{
    return queue->target;
}
