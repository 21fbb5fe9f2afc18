#include "client/lib/broker/retire.h"

#include "client/lib/broker/queue.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

/* How far a queue must get. */
struct mark {
    uint64_t queue, ticket, read_pointer;
};

struct retired {
    struct lease_resource resource;
    TAILQ_ENTRY(retired) entry;
    struct gpuvalet_lease *lease;
    void (*release)(struct gpuvalet_lease *lease, uint64_t what);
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

/* Needs broker.lock, like the next. A queue that has been freed runs nothing. */
static bool is_over(const struct retired *retired)
{
    const struct gpuvalet_lease *lease = retired->lease;
    const struct gpuvalet_queue *queue;

    if (lease->inherited || atomic_load(&lease->ended))
        return true;
    LIST_FOREACH(queue, &lease->broker.queues, entry)
        for (size_t i = 0; i < retired->count; i++)
            if (retired->marks[i].queue == queue->id && !has_passed(queue, retired->marks[i]))
                return false;
    return true;
}

static struct retired *mark_queues(struct gpuvalet_lease *lease)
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
        retired->marks[retired->count++] = mark_of(queue);
    return retired;
}

static void retired_abandon(void *object)
{
    struct retired *retired = object;

    TAILQ_REMOVE(&retired->lease->broker.retired, retired, entry);
    free(retired);
}

/* Queues only move on, so the oldest is the first to be over. Returns whether any is left. */
static bool collect(struct gpuvalet_lease *lease)
{
    for (;;) {
        pthread_mutex_lock(&lease->broker.lock);
        struct retired *oldest = TAILQ_FIRST(&lease->broker.retired);
        bool over = oldest && is_over(oldest);
        if (over) {
            TAILQ_REMOVE(&lease->broker.retired, oldest, entry);
            LIST_REMOVE(&oldest->resource, entry);
        }
        pthread_mutex_unlock(&lease->broker.lock);
        if (!over)
            return oldest != NULL;
        oldest->release(lease, oldest->what);
        free(oldest);
    }
}

void retire_collect(struct gpuvalet_lease *lease)
{
    (void)collect(lease);
}

/* Without memory for the note, what was freed stays until the lease ends. */
void retire(struct gpuvalet_lease *lease, void (*release)(struct gpuvalet_lease *lease, uint64_t what), uint64_t what)
{
    pthread_mutex_lock(&lease->broker.lock);
    struct retired *retired = mark_queues(lease);
    if (retired) {
        retired->release = release;
        retired->what = what;
        retired->resource = (struct lease_resource){.object = retired, .abandon = retired_abandon};
        LIST_INSERT_HEAD(&lease->broker.resources, &retired->resource, entry);
        TAILQ_INSERT_TAIL(&lease->broker.retired, retired, entry);
    }
    pthread_mutex_unlock(&lease->broker.lock);
    (void)collect(lease);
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

int retire_await_queues(struct gpuvalet_lease *lease)
{
    LEASE_WAITER(waiter, false);
    int r = 0;

    pthread_mutex_lock(&lease->broker.lock);
    struct retired *now = mark_queues(lease);
    while (now && r == 0 && !is_over(now)) {
        pthread_mutex_unlock(&lease->broker.lock);
        r = pause_briefly(lease, &waiter);
        pthread_mutex_lock(&lease->broker.lock);
    }
    pthread_mutex_unlock(&lease->broker.lock);
    if (!now)
        return client_fail_memory();
    free(now);
    return r;
}

int retire_call(struct gpuvalet_lease *lease, const Worker__Request *request, const struct frame_fds *fds,
                struct worker_reply *reply)
{
    bool some_left = collect(lease);
    int r = broker_call_with(lease, request, fds, reply);

    if (!some_left || (r != -EDQUOT && r != -ENOMEM))
        return r;
    worker_reply_free(reply);
    r = retire_await_queues(lease);
    if (r < 0)
        return r;
    (void)collect(lease);
    return broker_call_with(lease, request, fds, reply);
}
