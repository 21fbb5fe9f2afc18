#include "client/lib/broker/retire.h"

#include "client/lib/broker/queue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

enum {
    STALL_MS = 2000
};

/* How far a queue must get. */
struct mark {
    uint64_t queue, ticket, read_pointer;
};

struct retired {
    struct lease_resource resource;
    TAILQ_ENTRY(retired) entry;
    struct gpuvalet_lease *lease;
    retire_release *release;
    uint64_t what;
    size_t count;
    struct mark marks[];
};

static struct mark mark_of(const struct gpuvalet_queue *queue)
{
    return (struct mark){queue->id, queue_submitted(queue), atomic_load(&queue->own_packets_end)};
}

static bool has_passed(const struct gpuvalet_queue *queue, struct mark mark)
{
    return (queue_completed(queue) >= mark.ticket && queue_read_pointer(queue) >= mark.read_pointer) ||
           atomic_load(&queue->doorbell->failure) != 0 || doorbell_worker_has_gone(queue->doorbell);
}

/* Grows whenever the queue moves, and is never 0. */
static uint64_t position_of(const struct gpuvalet_queue *queue)
{
    return 1 + queue_completed(queue) + queue_read_pointer(queue);
}

static bool holds_up(const struct gpuvalet_queue *queue, const struct retired *retired)
{
    for (size_t i = 0; i < retired->count; i++)
        if (retired->marks[i].queue == queue->id)
            return !has_passed(queue, retired->marks[i]);
    return false;
}

/* Needs broker.lock, like the next three. A queue that has been freed runs nothing. */
static bool is_over(const struct retired *retired, bool but_for_stalled)
{
    const struct gpuvalet_lease *lease = retired->lease;
    const struct gpuvalet_queue *queue;

    if (lease->inherited || atomic_load(&lease->ended))
        return true;
    LIST_FOREACH(queue, &lease->broker.queues, entry)
        if (holds_up(queue, retired) && !(but_for_stalled && queue->stalled_at == position_of(queue)))
            return false;
    return true;
}

/* Changes when a queue that holds it up moves. */
static uint64_t progress_of(const struct retired *retired)
{
    const struct gpuvalet_queue *queue;
    uint64_t sum = 0;

    LIST_FOREACH(queue, &retired->lease->broker.queues, entry)
        sum += holds_up(queue, retired) ? position_of(queue) : 0;
    return sum;
}

static void give_up_on_queues(const struct retired *retired)
{
    struct gpuvalet_queue *queue;

    LIST_FOREACH(queue, &retired->lease->broker.queues, entry)
        if (holds_up(queue, retired))
            queue->stalled_at = position_of(queue);
}

static struct retired *mark_queues(struct gpuvalet_lease *lease, bool only_sdma)
{
    const struct gpuvalet_queue *queue;
    size_t count = 0;

    LIST_FOREACH(queue, &lease->broker.queues, entry)
        count++;
    struct retired *retired = calloc(1, sizeof(*retired) + count * sizeof(struct mark));
    if (!retired)
        return NULL;
    retired->lease = lease;
    LIST_FOREACH(queue, &lease->broker.queues, entry)
        if (!only_sdma || queue->engine == GPUVALET_SDMA)
            retired->marks[retired->count++] = mark_of(queue);
    return retired;
}

static void retired_abandon(void *object)
{
    struct retired *retired = object;

    TAILQ_REMOVE(&retired->lease->broker.retired, retired, entry);
    free(retired);
}

/* Queues only move on, so the oldest is the first to be over. Returns whether it has released any. */
static bool collect(struct gpuvalet_lease *lease, bool needed)
{
    for (bool released = false;; released = true) {
        pthread_mutex_lock(&lease->broker.lock);
        struct retired *oldest = TAILQ_FIRST(&lease->broker.retired);
        bool over = oldest && is_over(oldest, false);
        bool early = oldest && !over && needed && is_over(oldest, true);
        if (over || early) {
            TAILQ_REMOVE(&lease->broker.retired, oldest, entry);
            LIST_REMOVE(&oldest->resource, entry);
        }
        pthread_mutex_unlock(&lease->broker.lock);
        if (!over && !early)
            return released;
        oldest->release(lease, oldest->what, early);
        free(oldest);
    }
}

void retire_collect(struct gpuvalet_lease *lease)
{
    (void)collect(lease, false);
}

/* Without memory for the note, what was freed stays until the lease ends. */
void retire(struct gpuvalet_lease *lease, retire_release *release, uint64_t what)
{
    pthread_mutex_lock(&lease->broker.lock);
    struct retired *retired = mark_queues(lease, false);
    if (retired) {
        retired->release = release;
        retired->what = what;
        retired->resource = (struct lease_resource){.object = retired, .abandon = retired_abandon};
        LIST_INSERT_HEAD(&lease->broker.resources, &retired->resource, entry);
        TAILQ_INSERT_TAIL(&lease->broker.retired, retired, entry);
    }
    pthread_mutex_unlock(&lease->broker.lock);
    (void)collect(lease, false);
}

/* It polls, because another thread may free a queue at any time, and with it the descriptor to wait on. */
static int pause_briefly(struct gpuvalet_lease *lease, struct lease_waiter *waiter)
{
    struct pollfd worker = {.fd = lease_worker_socket(lease), .events = POLLRDHUP};

    if (worker.fd < 0)
        return worker.fd;
    if (poll(&worker, 1, 0) > 0)
        return broker_fail_gone(lease, DEADLINE_NEVER);
    return lease_sleep(lease, waiter, -1, deadline_after(ROOM_RECHECK_MS));
}

/* Waits for the work that has been submitted so far, and returns 1 if some is left on stalled queues. The queues are
 * timed together, because one may be waiting for another. */
static int await_queues(struct gpuvalet_lease *lease, bool only_sdma)
{
    LEASE_WAITER(waiter, atomic_load(&lease->interruptible));
    uint64_t seen = 0, deadline = deadline_after(STALL_MS);
    int r = 0;

    pthread_mutex_lock(&lease->broker.lock);
    struct retired *now = mark_queues(lease, only_sdma);
    while (now && r == 0 && !is_over(now, true)) {
        uint64_t progress = progress_of(now);

        if (progress != seen)
            deadline = deadline_after(STALL_MS);
        else if (deadline_left(deadline) == 0)
            give_up_on_queues(now);
        seen = progress;
        pthread_mutex_unlock(&lease->broker.lock);
        r = pause_briefly(lease, &waiter);
        pthread_mutex_lock(&lease->broker.lock);
    }
    if (now && r == 0)
        r = !is_over(now, false);
    pthread_mutex_unlock(&lease->broker.lock);
    if (!now)
        return client_fail_memory();
    free(now);
    return r;
}

int retire_await_copies(struct gpuvalet_lease *lease)
{
    int r = await_queues(lease, true);

    return r <= 0 ? r : client_fail(-EBUSY, "an SDMA queue that may use the buffer is not moving; wait for its work");
}

static bool is_shortage(int r)
{
    return r == -EDQUOT || r == -ENOMEM;
}

static bool has_retired(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->broker.lock);
    bool any = !TAILQ_EMPTY(&lease->broker.retired);
    pthread_mutex_unlock(&lease->broker.lock);
    return any;
}

int retire_call_nonblocking(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                            struct worker_reply *reply)
{
    retire_collect(lease);
    int r = broker_call_with(lease, request, fds, reply);

    if (!is_shortage(r) || !collect(lease, true))
        return r;
    worker_reply_free(reply);
    return broker_call_with(lease, request, fds, reply);
}

int retire_call(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                struct worker_reply *reply)
{
    retire_collect(lease);
    /* Asked first, since another thread may release the rest just after the refusal. */
    bool some_left = has_retired(lease);
    int r = retire_call_nonblocking(lease, request, fds, reply);

    if (!some_left || !is_shortage(r))
        return r;
    worker_reply_free(reply);
    r = has_retired(lease) ? await_queues(lease, false) : 0;
    return r < 0 ? r : retire_call_nonblocking(lease, request, fds, reply);
}
