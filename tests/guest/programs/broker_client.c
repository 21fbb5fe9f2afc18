/* broker-client GPUS SCENARIO...: runs the scenarios, in order, on one brokered lease. For test_broker.py. */
#include "scenario.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <gpuvalet.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADDRESS(address) (uint32_t)(address), (uint32_t)((address) >> 32)

enum {
    PAGE = 4096,
    PAGE_WORDS = PAGE / 4,
    PATIENCE_MS = 60000,
    THREADS = 4,
};

struct shared {
    struct gpuvalet_buffer *buffer;
    uint32_t *words;
};

static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *queue; /* with the smallest ring */

static struct gpuvalet_buffer *new_vram(size_t gpu, uint64_t size)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_buffer_new(lease, gpu, GPUVALET_VRAM, size, &buffer));
    return buffer;
}

static struct shared new_gtt(uint64_t size)
{
    struct shared made;

    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, size, &made.buffer));
    OK(gpuvalet_buffer_map(made.buffer, (void **)&made.words));
    return made;
}

static void finish(struct gpuvalet_queue *which)
{
    uint64_t ticket;

    OK(gpuvalet_queue_submit(which, NULL, 0, &ticket));
    OK(gpuvalet_queue_wait(which, ticket, PATIENCE_MS));
}

/* Holds the queue until the word is 1, with a packet that polls memory. */
static uint64_t hold_queue(struct shared latch)
{
    const uint32_t packet[] = {0xb0000008, ADDRESS(gpuvalet_buffer_address(latch.buffer)), 1, UINT32_MAX, 0x0fff0004};
    uint64_t ticket;

    OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
    return ticket;
}

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void no_devices(void)
{
    char node[64];

    snprintf(node, sizeof(node), "/dev/dri/renderD%d", gpuvalet_lease_gpu_render_minor(lease, 0));
    CHECK(open(node, O_RDWR) < 0 && errno == EPERM);
}

static void zeroed(void)
{
    enum {
        SIZE = 16 * PAGE
    };

    for (int round = 0; round < 2; round++) {
        struct gpuvalet_buffer *vram = new_vram(0, SIZE);
        struct shared gtt = new_gtt(SIZE);

        for (size_t i = 0; i < SIZE / 4; i++)
            CHECK(gtt.words[i] == 0);
        memset(gtt.words, 0xff, SIZE);
        OK(gpuvalet_queue_copy(queue, gtt.buffer, 0, vram, 0, SIZE, NULL));
        finish(queue);
        for (size_t i = 0; i < SIZE / 4; i++)
            CHECK(gtt.words[i] == 0);
        OK(gpuvalet_queue_fill(queue, vram, 0, 0xdeadbeef, SIZE, NULL));
        OK(gpuvalet_queue_fill(queue, gtt.buffer, 0, 0xdeadbeef, SIZE, NULL));
        finish(queue);
        gpuvalet_buffer_free(vram);
        gpuvalet_buffer_free(gtt.buffer);
    }
}

static void fill(void)
{
    enum {
        SIZE = 5 << 20
    };
    struct gpuvalet_buffer *vram = new_vram(0, SIZE);
    struct shared gtt = new_gtt(SIZE);

    OK(gpuvalet_queue_fill(queue, vram, 8, 0x01020304, SIZE - 12, NULL));
    OK(gpuvalet_queue_copy(queue, gtt.buffer, 0, vram, 0, SIZE, NULL));
    finish(queue);
    for (size_t i = 0; i < SIZE / 4; i++)
        CHECK(gtt.words[i] == (i >= 2 && i < SIZE / 4 - 1 ? 0x01020304 : 0));
    OK(gpuvalet_queue_copy(queue, gtt.buffer, 1, vram, 9, 3, NULL));
    finish(queue);
    CHECK(gtt.words[0] == 0x01020300 && gtt.words[1] == 0);
    gpuvalet_buffer_free(vram);
    gpuvalet_buffer_free(gtt.buffer);
}

static void large_bar(void)
{
    struct gpuvalet_buffer *vram = new_vram(0, PAGE);
    uint32_t *words;

    OK(gpuvalet_buffer_map(vram, (void **)&words));
    OK(gpuvalet_queue_fill(queue, vram, 0, 77, PAGE, NULL));
    finish(queue);
    CHECK(words[PAGE_WORDS - 1] == 77);
}

static void small_bar(void)
{
    struct gpuvalet_buffer *vram = new_vram(0, PAGE);
    void *bytes;

    REFUSED(gpuvalet_buffer_map(vram, &bytes), ENOTSUP, "BAR is small");
    CHECK(lseek(gpuvalet_buffer_fd(vram), 0, SEEK_END) == PAGE);
}

static void polling(void)
{
    struct shared latch = new_gtt(PAGE);
    struct gpuvalet_queue *usual = queue;
    uint64_t done;

    /* A queue of its own, to which no earlier interrupt is still on its way. */
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 0, &queue));
    uint64_t ticket = hold_queue(latch);
    REFUSED(gpuvalet_queue_wait(queue, ticket, 0), ETIMEDOUT, "not done");
    REFUSED(gpuvalet_queue_wait(queue, ticket, 20), ETIMEDOUT, "not done");
    CHECK(!is_readable(gpuvalet_queue_fd(queue), 0));
    CHECK(gpuvalet_queue_dispatch(queue, &done) == 0 && done == 0);
    latch.words[0] = 1;
    /* A thread's wait takes nothing from the descriptor. */
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
    CHECK(is_readable(gpuvalet_queue_fd(queue), PATIENCE_MS));
    CHECK(gpuvalet_queue_dispatch(queue, &done) == 0 && done == ticket);
    CHECK(!is_readable(gpuvalet_queue_fd(queue), 0));
    gpuvalet_queue_free(queue);
    queue = usual;
}

static void wrap(void)
{
    struct shared from = new_gtt(PAGE), to = new_gtt(PAGE);
    uint64_t start = gpuvalet_queue_write_pointer(queue);

    for (uint32_t i = 0; i < PAGE_WORDS; i++) {
        from.words[i] = ~i;
        OK(gpuvalet_queue_copy(queue, to.buffer, 4 * i, from.buffer, 4 * i, 4, NULL));
    }
    finish(queue);
    CHECK(memcmp(from.words, to.words, PAGE) == 0);
    CHECK(gpuvalet_queue_write_pointer(queue) - start > 10 * PAGE);
}

static void own_packets(void)
{
    struct shared gtt = new_gtt(PAGE);
    const uint32_t fence[] = {gpuvalet_queue_version(queue) >= 5 ? 0x30005 : 5,
                              ADDRESS(gpuvalet_buffer_address(gtt.buffer)), 4242};
    size_t size;
    uint32_t *ring = gpuvalet_queue_ring(queue, &size);

    finish(queue);
    uint64_t at = gpuvalet_queue_write_pointer(queue);
    for (; at % size > size - sizeof(fence); at += 4)
        ring[at % size / 4] = 0;
    memcpy(ring + at % size / 4, fence, sizeof(fence));
    REFUSED(gpuvalet_queue_doorbell(queue, at + size), EINVAL, "write pointer");
    OK(gpuvalet_queue_doorbell(queue, at + sizeof(fence)));
    finish(queue);
    CHECK(gtt.words[0] == 4242 && gpuvalet_queue_read_pointer(queue) >= at);
}

static void *work_alone(void *argument)
{
    uint32_t self = *(uint32_t *)argument;

    /* So much new VRAM pauses the queue under the other threads. */
    for (uint32_t round = 0; round < 4; round++) {
        struct gpuvalet_buffer *vram = new_vram(0, 1 << 20);
        struct shared gtt = new_gtt(PAGE);

        for (uint32_t i = 0; i < 15; i++) {
            uint32_t pattern = self << 16 | round << 8 | i;
            uint64_t ticket;

            OK(gpuvalet_queue_fill(queue, vram, 0, pattern, PAGE, NULL));
            OK(gpuvalet_queue_copy(queue, gtt.buffer, 0, vram, 0, PAGE, &ticket));
            OK(gpuvalet_queue_wait(queue, ticket, -1));
            CHECK(gtt.words[0] == pattern && gtt.words[PAGE_WORDS - 1] == pattern);
        }
        gpuvalet_buffer_free(vram);
        gpuvalet_buffer_free(gtt.buffer);
    }
    return NULL;
}

static void threads(void)
{
    pthread_t thread[THREADS];
    uint32_t numbers[THREADS];

    for (uint32_t i = 0; i < THREADS; i++) {
        numbers[i] = i + 1;
        OK(pthread_create(&thread[i], NULL, work_alone, &numbers[i]));
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(thread[i], NULL);
}

static void misuse(void)
{
    struct shared gtt = new_gtt(100);
    struct gpuvalet_buffer *buffer;
    struct gpuvalet_queue *other;

    REFUSED(gpuvalet_buffer_new(lease, 9, GPUVALET_GTT, 1, &buffer), EINVAL, "no GPU 9");
    REFUSED(gpuvalet_buffer_new(lease, 0, 7, 1, &buffer), EINVAL, "no kind of memory");
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, UINT64_MAX, &buffer), EDQUOT, "the limit is");
    REFUSED(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 5000, &other), EINVAL, "power of two");
    REFUSED(gpuvalet_queue_fill(queue, gtt.buffer, 0, 0, 104, NULL), EINVAL, "do not fit");
    REFUSED(gpuvalet_queue_fill(queue, gtt.buffer, 2, 0, 4, NULL), EINVAL, "multiples of 4");
    REFUSED(gpuvalet_queue_copy(queue, gtt.buffer, UINT64_MAX, gtt.buffer, 50, 2, NULL), EINVAL, "do not fit");
    REFUSED(gpuvalet_queue_copy(queue, gtt.buffer, 0, gtt.buffer, 10, 11, NULL), EINVAL, "overlap");
    REFUSED(gpuvalet_queue_submit(queue, gtt.words, PAGE, NULL), EINVAL, "up to 1024");
    REFUSED(gpuvalet_queue_wait(queue, UINT64_MAX, -1), EINVAL, "no ticket");
    finish(queue);
}

static void two_gpus(void)
{
    struct gpuvalet_buffer *first = new_vram(0, PAGE), *second = new_vram(1, PAGE);
    struct shared gtt = new_gtt(2 * PAGE);
    struct gpuvalet_queue *other;

    OK(gpuvalet_queue_new(lease, 1, GPUVALET_SDMA, 0, &other));
    REFUSED(gpuvalet_queue_copy(other, second, 0, first, 0, PAGE, NULL), EINVAL, "cannot reach");
    OK(gpuvalet_queue_fill(queue, first, 0, 99, PAGE, NULL));
    OK(gpuvalet_queue_copy(queue, gtt.buffer, 0, first, 0, PAGE, NULL));
    finish(queue);
    OK(gpuvalet_queue_copy(other, second, 0, gtt.buffer, 0, PAGE, NULL));
    OK(gpuvalet_queue_copy(other, gtt.buffer, PAGE, second, 0, PAGE, NULL));
    finish(other);
    CHECK(gtt.words[2 * PAGE_WORDS - 1] == 99);
}

struct waiter {
    pthread_t thread;
    uint64_t ticket;
    int result;
    char message[512];
};

static void *wait_for_ticket(void *argument)
{
    struct waiter *waiter = argument;

    waiter->result = gpuvalet_queue_wait(queue, waiter->ticket, -1);
    snprintf(waiter->message, sizeof(waiter->message), "%s", gpuvalet_error());
    return NULL;
}

/* Several threads wait for work that never ends. `cause` ends the wait, or where it is NULL the test does. */
static void wait_in_vain(void (*cause)(void))
{
    struct waiter waiters[THREADS];
    uint64_t ticket = hold_queue(new_gtt(PAGE));

    for (size_t i = 0; i < THREADS; i++) {
        waiters[i].ticket = ticket;
        OK(pthread_create(&waiters[i].thread, NULL, wait_for_ticket, &waiters[i]));
    }
    REFUSED(gpuvalet_queue_wait(queue, ticket, 50), ETIMEDOUT, "not done");
    puts("waiting");
    if (cause)
        cause();
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(waiters[i].thread, NULL);
        CHECK(waiters[i].result < 0 && waiters[i].result == waiters[0].result);
    }
    CHECK(is_readable(gpuvalet_queue_fd(queue), PATIENCE_MS));
    CHECK(gpuvalet_queue_dispatch(queue, NULL) == waiters[0].result);
    struct gpuvalet_buffer *buffer;
    CHECK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, PAGE, &buffer) == waiters[0].result);
    printf("woken %s: %s\n", strerrorname_np(-waiters[0].result), waiters[0].message);
}

static void write_to_nowhere(void)
{
    const uint32_t packet[] = {0x8000000b, 0x12345000, 0, 1, 3};
    struct gpuvalet_queue *other;

    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 0, &other));
    OK(gpuvalet_queue_submit(other, packet, sizeof(packet), NULL));
}

static void release_lease(void)
{
    OK(gpuvalet_lease_release(lease));
}

static void stuck(void)
{
    wait_in_vain(NULL);
}

static void fault(void)
{
    wait_in_vain(write_to_nowhere);
}

static void release(void)
{
    wait_in_vain(release_lease);
}

static struct shared kept;

static void keep(void)
{
    kept = new_gtt(PAGE);
    kept.words[0] = 31337;
}

static void still_kept(void)
{
    puts("keeping");
    while (getchar() != EOF)
        continue;
    CHECK(kept.words[0] == 31337);
}

/* Copies and checks without a pause. For each line of input it allocates too, and says that all is well. */
static void stream(void)
{
    struct gpuvalet_buffer *vram = new_vram(0, PAGE);
    struct shared from = new_gtt(PAGE), to = new_gtt(PAGE);
    char line[64];

    for (uint32_t round = 1;; round++) {
        bool asked = is_readable(STDIN_FILENO, 20);

        from.words[PAGE_WORDS - 1] = round;
        OK(gpuvalet_queue_copy(queue, vram, 0, from.buffer, 0, PAGE, NULL));
        OK(gpuvalet_queue_copy(queue, to.buffer, 0, vram, 0, PAGE, NULL));
        finish(queue);
        CHECK(to.words[PAGE_WORDS - 1] == round);
        if (!asked)
            continue;
        if (!fgets(line, sizeof(line), stdin))
            return;
        gpuvalet_buffer_free(new_vram(0, PAGE));
        printf("copying %s", line);
    }
}

static const struct scenario scenarios[] = {
    {"no-devices", no_devices}, {"zeroed", zeroed},   {"fill", fill},         {"large-bar", large_bar},
    {"small-bar", small_bar},   {"polling", polling}, {"wrap", wrap},         {"own-packets", own_packets},
    {"threads", threads},       {"misuse", misuse},   {"two-gpus", two_gpus}, {"stuck", stuck},
    {"fault", fault},           {"release", release}, {"keep", keep},         {"still-kept", still_kept},
    {"stream", stream},
};

static void run(const char *name)
{
    run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), name);
    printf("%s ok\n", name);
}

int main(int argc, char **argv)
{
    struct gpuvalet_request *request;

    if (argc < 3)
        errx(64, "usage: broker-client GPUS SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    OK(gpuvalet_request_new(&request));
    OK(gpuvalet_request_set_gpus(request, argv[1]));
    OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    gpuvalet_request_free(request);
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &queue));
    for (int i = 2; i < argc; i++)
        run(argv[i]);
    gpuvalet_lease_free(lease);
    return 0;
}
