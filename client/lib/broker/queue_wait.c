#include "client/lib/broker/queue_wait.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/base/spin.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum {
    SPIN_NS = 20000 /* a small copy takes less than a sleep would */
};

int queue_check(const struct gpuvalet_queue *queue)
{
    uint32_t failure = atomic_load(&queue->doorbell->failure);

    if (failure == 0)
        return 0;
    bool known = failure == EFAULT || failure == EDEADLK || failure == ENOEXEC;
    return client_fail(known ? -(int)failure : -EIO, "%.*s", DOORBELL_CAUSE_SIZE, queue->doorbell->cause);
}

uint64_t gpuvalet_queue_fault_address(const struct gpuvalet_queue *queue)
{
    return atomic_load(&queue->doorbell->failure) == EFAULT ? queue->doorbell->fault_address : 0;
}

static uint64_t completed(const struct gpuvalet_queue *queue)
{
    return queue->engine == GPUVALET_AQL ? aql_completed(&queue->aql) : sdma_completed(&queue->ring);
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
    return completed(queue) >= ticket;
}

/* Needs wait_lock, which it drops while it sleeps. No wake-up is lost: the other waiters check their tickets again
 * after the socket is drained, and work that completes later writes to the socket again. */
static int watch(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t deadline)
{
    AUTO_CLOSE int wake = lease_open_wake_fd();

    if (wake < 0)
        return wake;
    assert(!queue->watched);
    queue->watched = true;
    pthread_mutex_unlock(&queue->wait_lock);
    int r = lease_sleep(queue->lease, wake, queue->wake, deadline);
    if (r == 0 && !drain(queue->wake) && !is_done(queue, ticket))
        r = broker_fail_gone(queue->lease, deadline);
    pthread_mutex_lock(&queue->wait_lock);
    queue->watched = false;
    pthread_cond_broadcast(&queue->watch_over);
    return r;
}

static void follow(struct gpuvalet_queue *queue, uint64_t deadline)
{
    struct timespec until = {.tv_sec = (time_t)(deadline / 1000), .tv_nsec = (long)(deadline % 1000) * 1000000};

    if (deadline == DEADLINE_NEVER)
        pthread_cond_wait(&queue->watch_over, &queue->wait_lock); // NOLINT(*-spuriously-wake-up-functions,cert-con*)
    else
        pthread_cond_clockwait(&queue->watch_over, &queue->wait_lock, CLOCK_MONOTONIC, &until);
}

/* A failure is checked before the ticket: an engine can run on past a fault, and a reset loses what was done. */
static int await_locked(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t deadline)
{
    for (bool looked = false;; looked = true) {
        int r = queue_check(queue);

        if (r < 0 || is_done(queue, ticket))
            return r;
        if (looked && deadline_left(deadline) == 0)
            return -ETIMEDOUT;
        if (queue->watched)
            follow(queue, deadline);
        else if ((r = watch(queue, ticket, deadline)) < 0)
            return r;
    }
}

int queue_await(struct gpuvalet_queue *queue, uint64_t ticket, uint64_t deadline)
{
    uint64_t spin_until_ns = deadline_left(deadline) == 0 ? 0 : monotonic_ns() + SPIN_NS;
    int cancel_state;

    while (!is_done(queue, ticket) && spin(spin_until_ns))
        continue;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&queue->wait_lock);
    int r = await_locked(queue, ticket, deadline);
    pthread_mutex_unlock(&queue->wait_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return r;
}

int gpuvalet_queue_wait(struct gpuvalet_queue *queue, uint64_t ticket, int timeout_ms)
{
    if (ticket > atomic_load(queue->engine == GPUVALET_AQL ? &queue->aql.submitted : &queue->ring.submitted))
        return client_fail(-EINVAL, "this queue has given out no ticket %" PRIu64, ticket);
    int r = queue_await(queue, ticket, timeout_ms < 0 ? DEADLINE_NEVER : deadline_after((uint64_t)timeout_ms));
    if (r == -ETIMEDOUT)
        return client_fail(r, "ticket %" PRIu64 " was not done within %d ms; the queue has reached %" PRIu64, ticket,
                           timeout_ms, completed(queue));
    return r;
}

int gpuvalet_queue_fd(const struct gpuvalet_queue *queue)
{
    return queue->completion;
}

int gpuvalet_queue_dispatch(struct gpuvalet_queue *queue, uint64_t *ticket)
{
    bool alive = drain(queue->completion);
    int r = queue_check(queue);

    if (ticket)
        *ticket = completed(queue);
    if (r < 0)
        return r;
    if (!alive)
        return broker_fail_gone(queue->lease, DEADLINE_NOW);
    /* The lease ends a moment before its worker does. */
    r = lease_worker_socket(queue->lease);
    return r < 0 ? r : 0;
}
