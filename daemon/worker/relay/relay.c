#include "daemon/worker/relay/relay.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/base/spin.h"
#include "daemon/worker/kfd/hdp.h"
#include "daemon/worker/kfd/queue.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum {
    SPIN_NS = 50000,
    QUICK_LOOKS = 32
};

/* Reading the clock can take as long as a ring does to arrive, so the first looks do without it. */
static bool is_rung_soon(const struct relay *relay, uint64_t last)
{
    for (unsigned i = 0; i < QUICK_LOOKS; i++) {
        if (atomic_load(&relay->page->value) != last)
            return true;
        spin_pause();
    }
    for (uint64_t until_ns = monotonic_ns() + SPIN_NS; spin(until_ns);)
        if (atomic_load(&relay->page->value) != last)
            return true;
    return false;
}

static void sleep_unless_rung(struct relay *relay, uint64_t last)
{
    struct epoll_event events[2];

    atomic_store(&relay->page->relay_asleep, 1);
    if (atomic_load(&relay->page->value) == last)
        (void)epoll_wait(relay->epoll_fd, events, COUNT_OF(events), -1);
    atomic_store(&relay->page->relay_asleep, 0);
}

/* So the client sees the worker's death without a system call. A robust mutex would keep its list's pointers in the
 * page, where the client could change them. */
static void hold_robust_futex(struct relay *relay)
{
    relay->robust_entry.next = &relay->robust_list.list;
    relay->robust_list = (struct robust_list_head){
        .list.next = &relay->robust_entry,
        .futex_offset = (long)((uintptr_t)&relay->page->relay_thread - (uintptr_t)&relay->robust_entry)};
    atomic_store(&relay->page->relay_thread, (uint32_t)gettid());
    (void)syscall(SYS_set_robust_list, &relay->robust_list, sizeof(relay->robust_list));
}

/* The value is not checked: whatever it is, it reaches the client's own queue only, as with a real doorbell. */
static void *run(void *argument)
{
    struct relay *relay = argument;
    uint64_t last = DOORBELL_UNRUNG;

    hold_robust_futex(relay);
    sem_post(&relay->started);
    while (!atomic_load(&relay->stopping)) {
        uint64_t value = atomic_load(&relay->page->value);

        if (value != last) {
            if (!atomic_load(&relay->page->skip_hdp_flush) && relay->gpu)
                hdp_flush(relay->gpu);
            hardware_doorbell_write(relay->doorbell, value);
            if (relay->watchdog)
                watchdog_doorbell_rung(relay->watchdog, relay->progress);
            last = value;
            if (is_rung_soon(relay, last))
                continue;
        }
        sleep_unless_rung(relay, last);
    }
    /* The queue still runs, and a client that took the worker for dead would reuse the memory that it writes. */
    atomic_store(&relay->page->relay_thread, 0);
    return NULL;
}

static int make_page(struct relay *relay)
{
    relay->page_fd = memfd_create("gpuvalet-doorbell", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (relay->page_fd < 0 || ftruncate(relay->page_fd, getpagesize()) < 0 ||
        fcntl(relay->page_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -errno;
    void *page = mmap(NULL, sizeof(*relay->page), PROT_READ | PROT_WRITE, MAP_SHARED, relay->page_fd, 0);
    if (page == MAP_FAILED)
        return -errno;
    relay->page = page;
    atomic_store(&relay->page->value, DOORBELL_UNRUNG);
    return 0;
}

/* Edge-triggered and never read: the client shares the kick's flags, and could make a read block. */
static int make_waker(int epoll_fd, int *fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    *fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, *fd, &event) < 0 ? -errno : 0;
}

int relay_start(struct relay *relay, volatile uint64_t *doorbell, struct error *error)
{
    assert(doorbell);
    *relay = (struct relay){.page_fd = -1, .kick_fd = -1, .stop_fd = -1};
    relay->doorbell = doorbell;
    sem_init(&relay->started, 0, 0);
    relay->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    int r = relay->epoll_fd < 0 ? -errno : make_page(relay);
    if (r == 0)
        r = make_waker(relay->epoll_fd, &relay->kick_fd);
    if (r == 0)
        r = make_waker(relay->epoll_fd, &relay->stop_fd);
    if (r == 0)
        r = -pthread_create(&relay->thread, NULL, run, relay);
    relay->running = r == 0;
    if (r == 0)
        return (int)TEMP_FAILURE_RETRY(sem_wait(&relay->started));
    relay_stop(relay);
    return error_set(error, r, "cannot start a doorbell relay: %m");
}

void relay_stop(struct relay *relay)
{
    if (!relay->doorbell)
        return;
    if (relay->running) {
        atomic_store(&relay->stopping, true);
        (void)eventfd_write(relay->stop_fd, 1);
        pthread_join(relay->thread, NULL);
    }
    if (relay->page)
        munmap(relay->page, sizeof(*relay->page));
    scope_close(&relay->page_fd);
    scope_close(&relay->kick_fd);
    scope_close(&relay->stop_fd);
    scope_close(&relay->epoll_fd);
    *relay = (struct relay){0};
}
