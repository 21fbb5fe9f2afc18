/* bench-doorbell awake|asleep|calls: the worker's own relay on one core and its client on another, with a word of
 * memory for the hardware's doorbell. Prints the relay's line and then the floor's; `calls` prints only the number of
 * system calls that both threads make in a thousand rings. */
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/worker/relay/relay.h"
#include "tests/bench/rounds.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum {
    TRIPS = 16, /* in one sample, as the clock takes nearly as long as a line */
    IDLE_NS = 300000,
    COUNTED_RINGS = 1000
};

static struct relay relay;
static struct watchdog watchdog;
static struct progress progress;
static uint64_t next_value;
static int floor_waker;

/* Each word has a page, like the real ones. */
static struct {
    _Alignas(4096) _Atomic uint64_t word;
} hardware, floor_in, floor_out, floor_spins;

static void await(const _Atomic uint64_t *word, uint64_t value)
{
    while (atomic_load_explicit(word, memory_order_acquire) != value)
        continue;
}

static void ring(void)
{
    if (doorbell_ring(relay.page, relay.kick_fd, ++next_value) < 0)
        errx(1, "cannot ring");
    await(&hardware.word, next_value);
}

static void pass_line(void)
{
    atomic_store_explicit(&floor_in.word, ++next_value, memory_order_release);
    await(&floor_out.word, next_value);
}

static void wake_floor(void)
{
    atomic_store(&floor_in.word, ++next_value);
    must(eventfd_write(floor_waker, 1), "wake a thread");
    await(&floor_out.word, next_value);
}

static void *run_floor(void *unused)
{
    for (eventfd_t count; eventfd_read(floor_waker, &count) == 0;) {
        uint64_t last = 0;
        do {
            uint64_t value = atomic_load_explicit(&floor_in.word, memory_order_acquire);
            if (value != last)
                atomic_store_explicit(&floor_out.word, last = value, memory_order_release);
        } while (atomic_load_explicit(&floor_spins.word, memory_order_relaxed));
    }
    return unused;
}

static void let_floor_sleep(void *unused)
{
    (void)unused;
    floor_spins.word = false;
}

static void make_floor_spin(void *unused)
{
    (void)unused;
    while (!relay.page->relay_asleep)
        continue;
    floor_spins.word = true;
    wake_floor();
}

struct trip {
    void (*make)(void);
};

/* The client can only see the value come back, so one way is half of that. */
static uint64_t sample_awake(void *trip)
{
    uint64_t start = monotonic_ns();

    for (int i = 0; i < TRIPS; i++)
        ((struct trip *)trip)->make();
    return (monotonic_ns() - start) / TRIPS / 2;
}

static uint64_t sample_asleep(void *trip)
{
    for (uint64_t until = monotonic_ns() + IDLE_NS; spin(until);)
        continue;
    uint64_t start = monotonic_ns();
    ((struct trip *)trip)->make();
    return monotonic_ns() - start;
}

static _Atomic uint64_t system_calls;
static _Atomic int notifications = -1;

static void *count_calls(void *unused)
{
    while (notifications < 0)
        continue;
    for (struct seccomp_notif call;
         ioctl(notifications, SECCOMP_IOCTL_NOTIF_RECV, memset(&call, 0, sizeof(call))) == 0;) {
        struct seccomp_notif_resp verdict = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        system_calls++;
        ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND, &verdict);
    }
    return unused;
}

static void start_thread(void *(*run)(void *))
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, NULL) != 0)
        errx(1, "cannot start a thread");
}

/* Those of this thread, and of the threads that it starts from now on. */
static void start_counting_calls(void)
{
    struct sock_filter report = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);

    start_thread(count_calls);
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up new privileges");
    notifications = (int)must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                                      &(struct sock_fprog){1, &report}),
                              "count system calls");
}

static uint64_t sample_calls(void *unused)
{
    uint64_t before = system_calls;

    (void)unused;
    for (int i = 0; i < COUNTED_RINGS; i++)
        ring();
    return system_calls - before;
}

static void start_relay(void)
{
    struct error error;

    pin_thread(0);
    floor_waker = (int)must(eventfd(0, 0), "make an eventfd");
    start_thread(run_floor);
    if (watchdog_open(&watchdog, &error) < 0 || relay_start(&relay, (volatile uint64_t *)&hardware.word, &error) < 0)
        errx(1, "%s", error.text);
    relay.watchdog = &watchdog;
    relay.progress = &progress;
    pin_thread(1);
}

int main(int argc, char **argv)
{
    const char *mode = argc == 2 ? argv[1] : "";
    const struct contender awake[] = {{sample_awake, &(struct trip){ring}, let_floor_sleep},
                                      {sample_awake, &(struct trip){pass_line}, make_floor_spin}};
    const struct contender asleep[] = {{sample_asleep, &(struct trip){ring}, NULL},
                                       {sample_asleep, &(struct trip){wake_floor}, NULL}};

    if (strcmp(mode, "calls") == 0)
        start_counting_calls();
    start_relay();
    if (strcmp(mode, "awake") == 0)
        rounds_run((struct plan){.rounds = 200, .warm_up = 20, .samples = 200}, awake, COUNT_OF(awake));
    else if (strcmp(mode, "asleep") == 0)
        rounds_run((struct plan){.rounds = 100, .warm_up = 2, .samples = 30}, asleep, COUNT_OF(asleep));
    else if (strcmp(mode, "calls") != 0)
        errx(64, "usage: bench-doorbell awake|asleep|calls");
    else if (system_calls == 0)
        errx(1, "no system call is being counted");
    else
        rounds_run((struct plan){.rounds = 1, .warm_up = 5, .samples = 200},
                   &(struct contender){.sample = sample_calls}, 1);
    return 0;
}
