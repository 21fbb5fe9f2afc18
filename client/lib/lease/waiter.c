#include "client/lib/lease/waiter.h"

#include "common/base/scope.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

enum {
    UNWAKEABLE_SLEEP_MS = 10
};

/* Signals stay pending between sleeps, so that none is handled without ending the wait. */
void lease_waiter_begin(struct lease_waiter *waiter)
{
    sigset_t all;

    if (waiter->begun)
        return;
    waiter->begun = true;
    sigfillset(&all);
    if (waiter->interruptible)
        pthread_sigmask(SIG_SETMASK, &all, &waiter->signals);
    waiter->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void lease_waiter_end(struct lease_waiter *waiter)
{
    if (!waiter->begun)
        return;
    scope_close(&waiter->wake);
    if (waiter->interruptible)
        pthread_sigmask(SIG_SETMASK, &waiter->signals, NULL);
}

int lease_waiter_sleep(struct gpuvalet_lease *lease, struct lease_waiter *waiter, int also, int timeout_ms)
{
    lease_waiter_begin(waiter);
    if (waiter->wake < 0 && (timeout_ms < 0 || timeout_ms > UNWAKEABLE_SLEEP_MS))
        timeout_ms = UNWAKEABLE_SLEEP_MS;

    const struct timespec timeout = {.tv_sec = timeout_ms / 1000, .tv_nsec = timeout_ms % 1000 * 1000000L};
    struct lease_sleeper sleeper = {.wake = waiter->wake};
    struct pollfd watched[] = {{.fd = waiter->wake, .events = POLLIN},
                               {.fd = lease->daemon.connection.socket, .events = POLLIN},
                               {.fd = lease->daemon.timer, .events = POLLIN},
                               {.fd = also, .events = POLLIN}};
    eventfd_t count;

    LIST_INSERT_HEAD(&lease->sleepers, &sleeper, entry);
    pthread_mutex_unlock(&lease->lock);
    int ready = ppoll(watched, COUNT_OF(watched), timeout_ms < 0 ? NULL : &timeout,
                      waiter->interruptible ? &waiter->signals : NULL);
    bool interrupted = ready < 0 && errno == EINTR && waiter->interruptible;
    pthread_mutex_lock(&lease->lock);
    LIST_REMOVE(&sleeper, entry);
    if (watched[0].revents)
        (void)eventfd_read(waiter->wake, &count);
    return interrupted ? client_fail(-EINTR, "a signal interrupted the wait") : 0;
}
