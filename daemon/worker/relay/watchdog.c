#include "daemon/worker/relay/watchdog.h"

#include "common/base/scope.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

enum {
    CHECKS_PER_LIMIT = 8,
    PERIOD_MIN_MS = 10,
    PERIOD_MAX_MS = 1000,
};

int watchdog_open(struct watchdog *watchdog, struct error *error)
{
    *watchdog = (struct watchdog){.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .limit_ms = WATCHDOG_DEFAULT_MS};
    return watchdog->wake_fd < 0 ? error_set(error, -errno, "cannot start to watch for hangs: %m") : 0;
}

void watchdog_doorbell_rung(const struct watchdog *watchdog, struct progress *progress)
{
    if (!atomic_load(&progress->watched) && !atomic_exchange(&progress->watched, true))
        (void)eventfd_write(watchdog->wake_fd, 1);
}

struct queue_sample queue_take_sample(const struct queue *queue)
{
    const struct aql_pointers *aql = queue->aql.pointers;
    const struct sdma_pointers *sdma = queue->ring.pointers;
    struct queue_sample sample = {.read = aql ? aql->read : sdma->read,
                                  .completed = aql ? aql_completed(&queue->aql) : sdma->fence};

    sample.has_work = sample.read != (aql ? aql->write : sdma->write) || (aql && sample.completed != aql->submitted);
    return sample;
}

static int period_of(const struct watchdog *watchdog)
{
    uint64_t period = watchdog->limit_ms / CHECKS_PER_LIMIT;

    if (period > PERIOD_MAX_MS)
        return PERIOD_MAX_MS;
    return period < PERIOD_MIN_MS ? PERIOD_MIN_MS : (int)period;
}

int watchdog_check(const struct watchdog *watchdog, struct progress *progress, const struct queue *queue,
                   uint64_t now_ms, int *timeout_ms, struct error *error)
{
    if (watchdog->limit_ms == UINT64_MAX || !atomic_load(&progress->watched))
        return 0;
    /* Cleared before the sample is taken, so that a concurrent ring either shows in the sample or wakes the
     * watchdog. */
    atomic_store(&progress->watched, false);
    struct queue_sample sample = queue_take_sample(queue);
    bool moved = sample.read != progress->read || sample.completed != progress->completed;

    if (moved || !progress->had_work)
        progress->since_ms = now_ms;
    progress->had_work = sample.has_work;
    progress->read = sample.read;
    progress->completed = sample.completed;
    /* A queue that has just finished is checked once more, so that a stream of short jobs does not cause a wake-up for
     * each. A direct doorbell wakes nobody, so its queue is always watched. */
    if (!sample.has_work && !moved && !queue->doorbell_handle)
        return 0;
    atomic_store(&progress->watched, true);
    if (now_ms - progress->since_ms >= watchdog->limit_ms)
        return error_set(error, -EDEADLK,
                         "an %s queue made no progress for %" PRIu64 " ms, with its read pointer at %" PRIu64
                         " and ticket %" PRIu64
                         " done, so the lease's queues were stopped; restart the lease, and raise "
                         "its hang limit if the work needs longer",
                         queue->aql.pointers ? "AQL" : "SDMA", watchdog->limit_ms, sample.read, sample.completed);
    if (*timeout_ms < 0 || period_of(watchdog) < *timeout_ms)
        *timeout_ms = period_of(watchdog);
    return 0;
}

int watchdog_sleep(const struct watchdog *watchdog, int fd, int other_fd, int timeout_ms)
{
    struct pollfd fds[] = {
        {.fd = fd, .events = POLLIN}, {.fd = watchdog->wake_fd, .events = POLLIN}, {.fd = other_fd, .events = POLLIN}};
    eventfd_t count;

    if (poll(fds, COUNT_OF(fds), timeout_ms) < 0)
        return errno == EINTR ? 0 : -errno;
    if (fds[1].revents)
        (void)eventfd_read(watchdog->wake_fd, &count);
    return fds[0].revents != 0;
}
