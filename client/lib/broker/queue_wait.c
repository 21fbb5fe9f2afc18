#include "client/lib/broker/queue_wait.h"

#include "common/base/clock.h"
#include "common/base/spin.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SPIN_NS = 20000 /* a small copy takes less than a sleep would */
};

int queue_check(const struct gpuvalet_queue *queue)
{
    uint32_t failure = atomic_load(&queue->doorbell->failure);

    if (failure == 0)
        return 0;
    bool known = failure == EFAULT || failure == EDEADLK || failure == ENOEXEC || failure == EPIPE;
    return client_fail(known ? -(int)failure : -EIO, "%.*s", DOORBELL_CAUSE_SIZE, queue->doorbell->cause);
}

int queue_check_all(struct gpuvalet_lease *lease)
{
    const struct gpuvalet_queue *queue;
    int r = 0;

    pthread_mutex_lock(&lease->broker.lock);
    LIST_FOREACH(queue, &lease->broker.queues, entry) {
        uint32_t failure = atomic_load(&queue->doorbell->failure);

        if (failure == EFAULT || failure == EDEADLK || failure == EIO)
            r = queue_check(queue);
    }
    pthread_mutex_unlock(&lease->broker.lock);
    return r;
}

int queue_check_open(const struct gpuvalet_queue *queue)
{
    int r = lease_check(queue->lease);

    if (r == 0)
        r = queue_check(queue);
    if (r == 0 && (atomic_load(&queue->lease->ended) || doorbell_worker_has_gone(queue->doorbell)))
        r = broker_fail_gone(queue->lease, DEADLINE_NOW);
    return r;
}

uint64_t gpuvalet_queue_fault_address(const struct gpuvalet_queue *queue)
{
    return queue->lease && atomic_load(&queue->doorbell->failure) == EFAULT ? queue->doorbell->fault_address : 0;
}

/* Returns false at the socket's end. */
static bool drain(int fd)
{
    char bytes[512];
    ssize_t size;

    while ((size = read(fd, bytes, sizeof(bytes))) == sizeof(bytes))
        continue;
    return size != 0;
}

static bool is_done(const struct gpuvalet_queue *queue, uint64_t ticket)
{
    return queue_completed(queue) >= ticket;
}

/* Needs wait_lock, which it drops while it sleeps. No wake-up is lost: the other waiters check their tickets again
 * after the socket is drained, and work that completes later writes to the socket again. */
static int watch(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t ticket, uint64_t deadline)
{
    const struct lease_sleeper *follower;

    assert(!queue->watched);
    queue->watched = true;
    pthread_mutex_unlock(&queue->wait_lock);
    int r = lease_sleep(queue->lease, waiter, queue->wake, deadline);
    if (r == 0 && !drain(queue->wake) && !is_done(queue, ticket))
        r = broker_fail_gone(queue->lease, deadline);
    pthread_mutex_lock(&queue->wait_lock);
    queue->watched = false;
    LIST_FOREACH(follower, &queue->followers, entry)
        (void)eventfd_write(follower->wake, 1);
    return r;
}

/* A condition variable would serve, but that no signal ends its wait. */
static int follow(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t deadline)
{
    lease_waiter_begin(waiter);
    struct lease_sleeper follower = {.wake = waiter->wake};

    LIST_INSERT_HEAD(&queue->followers, &follower, entry);
    pthread_mutex_unlock(&queue->wait_lock);
    int r = lease_sleep(queue->lease, waiter, -1, deadline);
    pthread_mutex_lock(&queue->wait_lock);
    LIST_REMOVE(&follower, entry);
    return r;
}

/* A failure is checked before the ticket: an engine can run on past a fault, and a reset loses what was done. */
static int await_locked(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t ticket, uint64_t deadline)
{
    for (bool looked = false;; looked = true) {
        int r = queue_check(queue);

        if (r < 0 || is_done(queue, ticket))
            return r;
        if (looked && deadline_left(deadline) == 0)
            return -ETIMEDOUT;
        r = queue->watched ? follow(queue, waiter, deadline) : watch(queue, waiter, ticket, deadline);
        if (r < 0)
            return r;
    }
}

int queue_await(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t ticket, uint64_t deadline)
{
    uint64_t spin_until_ns = deadline_left(deadline) == 0 ? 0 : monotonic_ns() + SPIN_NS;
    int cancel_state;

    while (!is_done(queue, ticket) && spin(spin_until_ns))
        continue;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->wait_lock);
    int r = await_locked(queue, waiter, ticket, deadline);
    pthread_mutex_unlock(&queue->wait_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

/* With every ticket done, no interrupt would tell an event loop to try again, and the read pointer is about to move. */
int queue_await_room(struct gpuvalet_queue *queue, struct lease_waiter *waiter, uint64_t done)
{
    int r = queue_check_open(queue);

    if (r < 0)
        return r;
    if (atomic_load(&queue->nonblocking) && (queue_completed(queue) < queue_submitted(queue) ||
                                             queue_read_pointer(queue) < atomic_load(&queue->own_packets_end)))
        return client_fail(-EAGAIN, "the queue is full; try again when its descriptor is readable");
    r = queue_await(queue, waiter, done + 1, deadline_after(ROOM_RECHECK_MS));
    return r == -ETIMEDOUT ? 0 : r;
}

void gpuvalet_queue_set_nonblocking(struct gpuvalet_queue *queue, int nonblocking)
{
    if (queue->lease)
        atomic_store(&queue->nonblocking, nonblocking != 0);
}

int gpuvalet_queue_wait(struct gpuvalet_queue *queue, uint64_t ticket, int timeout_ms)
{
    int r = lease_check(queue->lease);

    if (r < 0)
        return r;
    if (ticket > queue_submitted(queue))
        return client_fail(-EINVAL, "this queue has given out no ticket %" PRIu64, ticket);
    LEASE_WAITER(waiter, atomic_load(&queue->lease->interruptible));
    r = queue_await(queue, &waiter, ticket, timeout_ms < 0 ? DEADLINE_NEVER : deadline_after((uint64_t)timeout_ms));
    if (r == -ETIMEDOUT)
        return client_fail(r, "ticket %" PRIu64 " was not done within %d ms; the queue has reached %" PRIu64, ticket,
                           timeout_ms, queue_completed(queue));
    return r;
}

int gpuvalet_queue_fd(const struct gpuvalet_queue *queue)
{
    int r = lease_check(queue->lease);

    return r < 0 ? r : queue->completion;
}

int gpuvalet_queue_dispatch(struct gpuvalet_queue *queue, uint64_t *ticket)
{
    int r = lease_check(queue->lease);

    if (r < 0) {
        if (ticket)
            *ticket = 0;
        return r;
    }
    bool alive = drain(queue->completion);
    r = queue_check(queue);
    if (ticket)
        *ticket = queue_completed(queue);
    if (r < 0)
        return r;
    if (!alive)
        return broker_fail_gone(queue->lease, DEADLINE_NOW);
    /* The lease ends a moment before its worker does. */
    r = lease_worker_socket(queue->lease);
    return r < 0 ? r : 0;
}
