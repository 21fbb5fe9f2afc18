/* Makes one queue wait, on the GPU, for a ticket of another. Only a ticket that has been given out can be waited for,
 * so waits always point back in time and never form a cycle. */
#include "client/lib/broker/code.h"
#include "client/lib/broker/queue_compute.h"
#include "client/lib/broker/queue_wait.h"
#include "client/lib/broker/queue_work.h"
#include "common/base/scope.h"

#include <errno.h>
#include <inttypes.h>

static int ask_worker(struct gpuvalet_queue *queue, const struct gpuvalet_queue *other)
{
    Worker__Depend wanted = WORKER__DEPEND__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};

    wanted.queue = queue->id;
    wanted.other = other->id;
    request.body_case = WORKER__REQUEST__BODY_DEPEND;
    request.depend = &wanted;
    int r = broker_call(queue->lease, &request, &reply);
    if (r == 0 && queue->engine == GPUVALET_AQL && queue->dependency_count == 0) {
        r = code_take_kernel(&queue->await_kernel, reply.message->kernel);
        if (r == 0 && queue->await_kernel.own_size > sizeof(struct dependency))
            r = client_fail(-ENOTSUP, "this libgpuvalet does not know how the worker's queues wait; upgrade it");
        queue->lease->broker.code_loads++;
    }
    worker_reply_free(&reply);
    return r;
}

/* The worker need hear of each pair only once. */
static int depend(struct gpuvalet_queue *queue, const struct gpuvalet_queue *other)
{
    bool known = false;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->submit_lock);
    for (size_t i = 0; i < COUNT_OF(queue->dependencies) && i < queue->dependency_count; i++)
        known |= queue->dependencies[i] == other->id;
    int r = known ? 0 : ask_worker(queue, other);
    if (r == 0 && !known)
        queue->dependencies[queue->dependency_count++ % COUNT_OF(queue->dependencies)] = other->id;
    pthread_mutex_unlock(&queue->submit_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

static struct dependency describe(const struct gpuvalet_queue *queue, const struct gpuvalet_queue *other,
                                  uint64_t ticket)
{
    bool counts_down = other->engine == GPUVALET_AQL;

    return (struct dependency){
        .counter_address = counts_down ? other->aql.pointers_address + offsetof(struct aql_pointers, signal.value)
                                       : other->ring.pointers_address + offsetof(struct sdma_pointers, fence),
        .note_address = queue->engine == GPUVALET_AQL
                            ? queue->aql.pointers_address + offsetof(struct aql_pointers, note)
                            : queue->ring.pointers_address + offsetof(struct sdma_pointers, note),
        .ticket = (uint32_t)ticket,
        .queue = (uint32_t)other->id,
        .counts_down = counts_down,
    };
}

int gpuvalet_queue_after(struct gpuvalet_queue *queue, struct gpuvalet_queue *other, uint64_t ticket)
{
    int r = queue_check_open(queue);

    if (r == 0)
        r = queue_check_open(other);
    if (r < 0)
        return r;
    if (other->lease != queue->lease)
        return client_fail(-EINVAL, "the two queues belong to different leases");
    if (ticket > queue_submitted(other))
        return client_fail(-EINVAL, "the other queue has given out no ticket %" PRIu64 "; submit its work first",
                           ticket);
    if (other == queue || queue_completed(other) >= ticket)
        return 0;
    if (queue->engine == GPUVALET_SDMA && !sdma_can_await(&queue->ring, (uint32_t)ticket))
        return atomic_load(&queue->nonblocking)
                   ? client_fail(-EAGAIN, "the GPU cannot wait for ticket %" PRIu64 "; try again when that is done",
                                 ticket)
                   : gpuvalet_queue_wait(other, ticket, -1);
    r = depend(queue, other);
    if (r < 0)
        return r;
    struct dependency dependency = describe(queue, other, ticket);
    if (queue->engine == GPUVALET_AQL)
        return compute_await(queue, &dependency);
    return copy_submit(queue, (struct sdma_job){.kind = SDMA_AWAIT, .dependency = &dependency}, NULL);
}
