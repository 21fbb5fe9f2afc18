/* The calls that an event loop needs: no blocking, signals, and a longer lease. */
#include "tests/guest/programs/runtime/lease.h"
#include "tests/guest/programs/runtime/scenarios.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

void nonblocking(void)
{
    struct gpuvalet_buffer *target = new_buffer(GPUVALET_GTT, PAGE);
    struct pollfd done = {.fd = gpuvalet_queue_fd(queue), .events = POLLIN};
    uint64_t ticket = hold(), last = ticket;
    uint32_t count = 0;
    int r;

    gpuvalet_queue_set_nonblocking(queue, 1);
    while ((r = gpuvalet_queue_fill(queue, target, 0, count + 1, 4, &last)) == 0)
        count++;
    CHECK(r == -EAGAIN && count > 0 && last == ticket + count);
    *latch_word = 1;
    for (uint32_t end = 4 * count; count < end; count += r == 0) {
        r = gpuvalet_queue_fill(queue, target, 0, count + 1, 4, &last);
        CHECK(r == 0 || (r == -EAGAIN && poll(&done, 1, PATIENCE_MS) == 1));
        OK(gpuvalet_queue_dispatch(queue, NULL));
    }
    OK(gpuvalet_queue_wait(queue, last, PATIENCE_MS));
    CHECK(first_word(target) == count && last == ticket + count);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void *wait_unsignalled(void *ticket)
{
    OK(gpuvalet_queue_wait(queue, *(uint64_t *)ticket, PATIENCE_MS));
    return NULL;
}

void interrupted(void)
{
    const struct itimerval often = {{.tv_usec = 20000}, {.tv_usec = 20000}};
    struct gpuvalet_lease *second;
    uint64_t ticket = hold();
    pthread_t other;
    sigset_t alarm;
    int r;

    OK(gpuvalet_lease_start(GPUVALET_BROKERED, request, &second));
    CHECK(sigemptyset(&alarm) == 0 && sigaddset(&alarm, SIGALRM) == 0 && pthread_sigmask(SIG_BLOCK, &alarm, NULL) == 0);
    OK(pthread_create(&other, NULL, wait_unsignalled, &ticket));
    OK(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL));
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL));
    OK(setitimer(ITIMER_REAL, &often, NULL));
    CHECK(gpuvalet_queue_wait(queue, ticket, 100) == -ETIMEDOUT && signals > 0);

    gpuvalet_lease_set_interruptible(lease, 1);
    REFUSED(gpuvalet_queue_wait(queue, ticket, -1), EINTR, "signal");
    while ((r = gpuvalet_queue_submit(queue, NULL, 0, NULL)) == 0)
        continue;
    CHECK(r == -EINTR);
    gpuvalet_lease_set_interruptible(second, 1);
    CHECK(gpuvalet_lease_wait(second, -1) == -EINTR);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    gpuvalet_lease_free(second);
    let_go();
    pthread_join(other, NULL);
}

void extended(void)
{
    uint64_t before = gpuvalet_lease_expires_at(lease);

    OK(gpuvalet_lease_extend(lease, 600000));
    CHECK(llabs((long long)(gpuvalet_lease_expires_at(lease) - before) - 600000) < 1000);
    OK(gpuvalet_lease_release(lease));
    CHECK(gpuvalet_lease_extend(lease, 1000) == -ECANCELED);
}
