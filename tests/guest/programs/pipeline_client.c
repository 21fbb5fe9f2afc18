/* pipeline-client GPUS SCENARIO...: scratch memory, waits between queues, times and facts. For test_pipeline.py. */
#include "scenario.h"
#include "tests/support/kernels/kernels.h"

#include <err.h>
#include <errno.h>
#include <gpuvalet.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define BYTES(name) (is_gfx942 ? name##_gfx942 : name##_gfx1100)
#define SIZE(name) (is_gfx942 ? name##_gfx942_size : name##_gfx1100_size)

enum {
    PATIENCE_MS = 60000,
    ITEMS = 200, /* several waves and workgroups, the last of each not full */
    VALUES = 64,
    INPUTS = 1024, /* where they begin, among the words */
    WORDS = INPUTS + ITEMS * VALUES,
    LATCH = 1000,
    HANG_LIMIT_MS = 1500,
};

static const uint32_t one[3] = {1, 1, 1};
static const char *gpus;
static bool shared, is_gfx942;
static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *kernels, *copies;
static struct gpuvalet_code *code;
static struct gpuvalet_buffer *host;
static volatile uint32_t *words; /* the host buffer's */

static struct gpuvalet_queue *new_queue(size_t gpu, enum gpuvalet_engine engine)
{
    struct gpuvalet_queue *queue;

    OK(gpuvalet_queue_new(lease, gpu, engine, 0, &queue));
    return queue;
}

static void new_lease(void)
{
    struct gpuvalet_request *request;

    gpuvalet_lease_free(lease);
    OK(gpuvalet_request_new(&request));
    OK(gpuvalet_request_set_gpus(request, gpus));
    gpuvalet_request_set_shared(request, shared);
    OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    gpuvalet_request_free(request);
    is_gfx942 = strcmp(gpuvalet_lease_gpu_target(lease, 0), "gfx942") == 0;
    kernels = new_queue(0, GPUVALET_AQL);
    copies = new_queue(0, GPUVALET_SDMA);
    OK(gpuvalet_code_load(lease, 0, BYTES(stack), SIZE(stack), &code));
    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, WORDS * sizeof(*words), &host));
    OK(gpuvalet_buffer_map(host, (void **)&words));
}

static void unoptimised(void)
{
    OK(gpuvalet_code_load(lease, 0, BYTES(unoptimised), SIZE(unoptimised), &code));
}

static uint64_t at(size_t word)
{
    return gpuvalet_buffer_address(host) + 4 * word;
}

static const struct gpuvalet_kernel *kernel(const char *name)
{
    const struct gpuvalet_kernel *found;

    OK(gpuvalet_code_kernel(code, name, &found));
    return found;
}

static uint64_t launch(struct gpuvalet_queue *queue, const char *name, uint32_t items, const uint64_t *arguments)
{
    uint64_t ticket;

    OK(gpuvalet_queue_launch(queue, kernel(name), (uint32_t[]){items, 1, 1}, (uint32_t[]){items > 1 ? 128 : 1, 1, 1}, 0,
                             arguments, gpuvalet_kernel_arguments_size(kernel(name)), &ticket));
    return ticket;
}

static uint64_t hold(struct gpuvalet_queue *queue, size_t latch)
{
    words[latch] = 0;
    return launch(queue, "hold", 1, (uint64_t[]){at(latch)});
}

static uint64_t increment(struct gpuvalet_queue *queue, size_t to, size_t from)
{
    return launch(queue, "increment", 1, (uint64_t[]){at(to), at(from)});
}

static uint64_t copy(struct gpuvalet_queue *queue, size_t to, size_t from)
{
    uint64_t ticket;

    OK(gpuvalet_queue_copy(queue, host, 4 * to, host, 4 * from, 4, &ticket));
    return ticket;
}

static void finish(struct gpuvalet_queue *queue, uint64_t ticket)
{
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
}

static void stays_undone(struct gpuvalet_queue *queue, uint64_t ticket, int timeout_ms)
{
    REFUSED(gpuvalet_queue_wait(queue, ticket, timeout_ms), ETIMEDOUT, "not done");
}

static uint64_t fact(enum gpuvalet_fact which)
{
    uint64_t value;

    OK(gpuvalet_lease_fact(lease, 0, which, &value));
    return value;
}

/* The scratch memory grows twice while earlier work is still in the queue. */
static void scratch(void)
{
    static const uint32_t fibonacci[] = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34};

    for (uint32_t i = 0; i < ITEMS * VALUES; i++)
        words[INPUTS + i] = i / VALUES * 1000 + i * 37 % VALUES + 1;
    finish(kernels, launch(kernels, "top_k", 1, (uint64_t[]){at(0), at(INPUTS), 1}));
    hold(kernels, LATCH);
    launch(kernels, "top_k", ITEMS, (uint64_t[]){at(0), at(INPUTS), 3});
    launch(kernels, "swap_marks", 1, (uint64_t[]){at(LATCH - 1), 1});
    launch(kernels, "call", ITEMS, (uint64_t[]){at(ITEMS), 1});
    uint64_t last = launch(kernels, "call", ITEMS, (uint64_t[]){at(2 * ITEMS), 0});
    words[LATCH] = 1;
    finish(kernels, last);
    for (uint32_t i = 0; i < ITEMS; i++) {
        CHECK(words[i] == i * 1000 + VALUES - 2);
        CHECK(words[ITEMS + i] == fibonacci[i % 10]);
        CHECK(words[2 * ITEMS + i] == i % 10 * 3 + (i % 5 + 1) * 10);
    }
}

static uint32_t swap_marks(struct gpuvalet_queue *queue, uint32_t mark)
{
    finish(queue, launch(queue, "swap_marks", 1, (uint64_t[]){at(0), mark}));
    return words[0];
}

static void scratch_is_zeroed_and_counted(void)
{
    uint64_t before = fact(GPUVALET_FACT_VRAM_USED);

    for (int round = 0; round < 2; round++) {
        struct gpuvalet_queue *queue = new_queue(0, GPUVALET_AQL);

        CHECK(swap_marks(queue, 0x5ec2e7) == 0);
        CHECK(swap_marks(queue, 0x5ec2e7) == 0x5ec2e7);
        CHECK(fact(GPUVALET_FACT_VRAM_USED) > before + (1 << 20));
        gpuvalet_queue_free(queue);
        CHECK(fact(GPUVALET_FACT_VRAM_USED) == before);
    }
}

/* Under a limit that holds no large stack for every shader engine. */
static void scratch_over_quota(void)
{
    uint64_t arguments[] = {at(0), 1};

    REFUSED(gpuvalet_code_set_stack_size(code, 1 << 20), EINVAL, "stack can have 65536 bytes");
    OK(gpuvalet_code_set_stack_size(code, 64 << 10));
    REFUSED(gpuvalet_queue_launch(kernels, kernel("call"), one, one, 0, arguments, 12, NULL), EDQUOT,
            "bytes of scratch memory for each work-item: cannot allocate");
    OK(gpuvalet_code_set_stack_size(code, 1024));
    finish(kernels, launch(kernels, "call", ITEMS, arguments));
    CHECK(words[ITEMS - 1] == 34 && fact(GPUVALET_FACT_VRAM_USED) <= fact(GPUVALET_FACT_VRAM_LIMIT));
}

static void own_packet_with_scratch(void)
{
    for (int reserved = 1; reserved >= 0; reserved--) {
        struct gpuvalet_queue *queue = new_queue(0, GPUVALET_AQL);
        const struct gpuvalet_kernel *marks = kernel("swap_marks");
        uint64_t packet[8] = {0x1502 | 1 << 16 | 1ULL << 32 | 1ULL << 48,
                              1 | 1ULL << 32,
                              1 | 1ULL << 32,
                              gpuvalet_kernel_scratch_size(marks),
                              gpuvalet_kernel_address(marks),
                              at(512)};
        uint64_t ticket;

        memcpy((uint32_t *)words + 512, (uint64_t[]){at(0), 1}, 16);
        if (reserved)
            OK(gpuvalet_queue_reserve_scratch(queue, marks));
        OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
        if (reserved)
            finish(queue, ticket);
        else
            REFUSED(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS), ENOEXEC, "gpuvalet_queue_reserve_scratch");
        gpuvalet_queue_free(queue);
    }
}

/* The kernel of vector_add.hip, so that test_rocm.py can compare what HIP and we tell the GPU. */
static void hip_kernel(void)
{
    static char object[1 << 20];
    FILE *file = fopen(is_gfx942 ? "/mnt/rocm/vector-add-gfx942.co" : "/mnt/rocm/vector-add-gfx1100.co", "re");

    CHECK(file);
    OK(gpuvalet_code_load(lease, 0, object, fread(object, 1, sizeof(object), file), &code));
    OK(fclose(file));
    words[0] = 7;
    finish(kernels, launch(kernels, "_Z7reversePf", 1, (uint64_t[]){at(0)}));
    CHECK(words[99] == 7);
}

/* A value passes through every pair of engines, and none of them moves before the first kernel does. */
static uint64_t submit_chain(struct gpuvalet_queue *second_kernels, struct gpuvalet_queue *second_copies)
{
    memset((uint32_t *)words, 0, 64);
    hold(kernels, LATCH);
    OK(gpuvalet_queue_after(copies, kernels, increment(kernels, 1, 0)));
    OK(gpuvalet_queue_after(second_copies, copies, copy(copies, 2, 1)));
    OK(gpuvalet_queue_after(second_kernels, second_copies, copy(second_copies, 3, 2)));
    OK(gpuvalet_queue_after(kernels, second_kernels, increment(second_kernels, 4, 3)));
    uint64_t awaited = increment(kernels, 5, 4);
    hold(kernels, LATCH + 1); /* later work does not count */
    OK(gpuvalet_queue_after(copies, kernels, awaited));
    return copy(copies, 6, 5);
}

static void chain(void)
{
    struct gpuvalet_queue *second_kernels = new_queue(0, GPUVALET_AQL);
    struct gpuvalet_queue *second_copies = new_queue(gpuvalet_lease_gpu_count(lease) - 1, GPUVALET_SDMA);
    uint64_t last = submit_chain(second_kernels, second_copies);

    stays_undone(copies, last, 50);
    CHECK(words[4] == 0);
    if (shared) {
        puts("holding");
        CHECK(getchar() == '\n');
    }
    words[LATCH] = 1;
    finish(copies, last);
    CHECK(words[6] == 3);
    words[LATCH + 1] = 1;
    finish(kernels, increment(kernels, 0, 0));
    REFUSED(gpuvalet_queue_after(copies, kernels, UINT32_MAX), EINVAL, "given out no ticket");
    gpuvalet_queue_free(second_kernels);
    gpuvalet_queue_free(second_copies);
}

/* Each kernel takes less than the hang limit, and the other queues wait for longer. */
static void waiting_is_no_hang(void)
{
    struct gpuvalet_queue *second = new_queue(0, GPUVALET_AQL);
    uint64_t last = 0;

    OK(gpuvalet_lease_set_hang_limit(lease, HANG_LIMIT_MS));
    for (size_t i = 0; i < 6; i++)
        last = hold(kernels, LATCH + i);
    OK(gpuvalet_queue_after(copies, kernels, last));
    OK(gpuvalet_queue_after(second, copies, copy(copies, 1, 0)));
    last = increment(second, 0, 0);
    for (size_t i = 0; i < 6; i++) {
        stays_undone(second, last, HANG_LIMIT_MS / 4);
        words[LATCH + i] = 1;
    }
    finish(second, last);
    gpuvalet_queue_free(second);
    /* A queue that really hangs is still found, and its waiters hear of that. */
    OK(gpuvalet_lease_set_hang_limit(lease, 200));
    OK(gpuvalet_queue_after(copies, kernels, hold(kernels, LATCH)));
    REFUSED(gpuvalet_queue_wait(copies, copy(copies, 1, 0), PATIENCE_MS), EDEADLK, "an AQL queue made no progress");
}

static void freed_queue(void)
{
    struct gpuvalet_queue *other = new_queue(0, GPUVALET_AQL);

    /* It is freed after its ticket, but before the waiting queue has come to the wait. */
    hold(kernels, LATCH);
    uint64_t ticket = hold(other, LATCH + 1);
    OK(gpuvalet_queue_after(kernels, other, ticket));
    words[LATCH + 1] = 1;
    finish(other, ticket);
    gpuvalet_queue_free(other);
    words[LATCH] = 1;
    finish(kernels, increment(kernels, 0, 0));

    /* It is freed before its ticket: whatever depends on that fails, and runs no further. */
    struct gpuvalet_queue *second_copies = new_queue(0, GPUVALET_SDMA);
    struct gpuvalet_queue *second_kernels = new_queue(0, GPUVALET_AQL);
    other = new_queue(0, GPUVALET_AQL);
    words[1] = words[2] = 0;
    OK(gpuvalet_queue_after(second_copies, other, hold(other, LATCH)));
    uint64_t copied = copy(second_copies, 1, 0);
    OK(gpuvalet_queue_after(second_kernels, second_copies, copied));
    ticket = increment(second_kernels, 2, 0);
    gpuvalet_queue_free(other);
    REFUSED(gpuvalet_queue_wait(second_copies, copied, PATIENCE_MS), EPIPE, "ticket 1 of a queue that was freed");
    REFUSED(gpuvalet_queue_wait(second_kernels, ticket, PATIENCE_MS), EPIPE, "of a queue that failed");
    CHECK(words[1] == 0 && words[2] == 0);
    gpuvalet_queue_free(second_copies);
    gpuvalet_queue_free(second_kernels);
    finish(copies, copy(copies, 1, 0));
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* The CPU's clock bounds the kernel's time on both sides. */
static void timing(void)
{
    uint64_t start, end, copy_start, copy_end, untimed = increment(kernels, 0, 0);

    OK(gpuvalet_queue_set_timing(kernels, 1));
    OK(gpuvalet_queue_set_timing(copies, 1));
    finish(kernels, increment(kernels, 0, 0));
    uint64_t before = now_ns();
    uint64_t held = hold(kernels, LATCH);
    OK(gpuvalet_queue_after(copies, kernels, held));
    uint64_t copied = copy(copies, 1, 0);
    REFUSED(gpuvalet_queue_times(kernels, held, &start, &end), EBUSY, "not done");
    stays_undone(kernels, held, 600);
    words[LATCH] = 1;
    finish(copies, copied);
    uint64_t elapsed = now_ns() - before;
    finish(kernels, increment(kernels, 0, 0));
    OK(gpuvalet_queue_times(kernels, held, &start, &end));
    OK(gpuvalet_queue_times(copies, copied, &copy_start, &copy_end));
    printf("the kernel took %" PRIu64 " of %" PRIu64 " ns, the copy %" PRIu64 "\n", end - start, elapsed,
           copy_end - copy_start);
    CHECK(end - start > 300000000 && end <= copy_start && copy_start <= copy_end && copy_end - start < elapsed);
    REFUSED(gpuvalet_queue_times(kernels, untimed, &start, &end), ENODATA, "has no times");

    for (int i = 1; i < GPUVALET_TIMED_MAX; i++)
        held = copy(copies, 1, 0);
    finish(copies, held);
    OK(gpuvalet_queue_times(copies, copied, &start, &end));
    CHECK(start == copy_start && end == copy_end);
    copy(copies, 1, 0);
    finish(copies, copy(copies, 1, 0));
    REFUSED(gpuvalet_queue_times(copies, copied, &start, &end), ENODATA, "has no times");
    OK(gpuvalet_queue_set_timing(kernels, 0));
    OK(gpuvalet_queue_set_timing(copies, 0));
}

static void facts(void)
{
    struct gpuvalet_buffer *buffer;
    uint64_t value, used = fact(GPUVALET_FACT_VRAM_USED), left = fact(GPUVALET_FACT_VRAM_FREE);

    printf("facts: %" PRIu64 " CUs, %" PRIu64 " XCCs, waves of %" PRIu64 ", %" PRIu64 " of LDS, %" PRIu64 " Hz\n",
           fact(GPUVALET_FACT_COMPUTE_UNITS), fact(GPUVALET_FACT_XCCS), fact(GPUVALET_FACT_WAVE_SIZE),
           fact(GPUVALET_FACT_LDS_BYTES), fact(GPUVALET_FACT_CLOCK_HZ));
    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, 8 << 20, &buffer));
    CHECK(fact(GPUVALET_FACT_VRAM_USED) == used + (8 << 20) && fact(GPUVALET_FACT_VRAM_FREE) <= left - (8 << 20));
    gpuvalet_buffer_free(buffer);
    CHECK(left > 0 && left < fact(GPUVALET_FACT_VRAM_BYTES) && fact(GPUVALET_FACT_HANG_LIMIT_MS) == 30000);
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, fact(GPUVALET_FACT_HOST_FREE) + 1, &buffer), EDQUOT, "limit");
    CHECK(fact(GPUVALET_FACT_AQL_QUEUE_LIMIT) == 8 && fact(GPUVALET_FACT_SDMA_QUEUE_LIMIT) > 0);
    REFUSED(gpuvalet_lease_fact(lease, 9, GPUVALET_FACT_XCCS, &value), EINVAL, "no GPU 9");
    REFUSED(gpuvalet_lease_fact(lease, 0, (enum gpuvalet_fact)999, &value), EINVAL, "no fact 999");
    CHECK(gpuvalet_kernel_workgroup_max(kernel("increment")) == 128 &&
          gpuvalet_kernel_scratch_size(kernel("hold")) == 0);
    CHECK(gpuvalet_kernel_wave_size(kernel("hold")) == fact(GPUVALET_FACT_WAVE_SIZE));
}

static void symbols(void)
{
    struct gpuvalet_buffer *factor, *table;
    uint32_t values[5];
    const char *name;
    void *bytes;

    for (size_t i = 0; OK(gpuvalet_code_kernel_name(code, i, &name)), name; i++)
        printf("kernel %s\n", name);
    for (size_t i = 0; OK(gpuvalet_code_global_name(code, i, &name)), name; i++)
        printf("global %s\n", name);
    REFUSED(gpuvalet_code_global(code, "tabel", &table), ENOENT, "no global variable \"tabel\"");
    OK(gpuvalet_code_global(code, "factor", &factor));
    OK(gpuvalet_code_global(code, "table", &table));
    OK(gpuvalet_buffer_read(table, 0, values, sizeof(values)));
    CHECK(gpuvalet_buffer_size(table) == sizeof(values) && values[4] == 50);
    REFUSED(gpuvalet_buffer_write(factor, 0, values, 8), EINVAL, "do not fit");
    REFUSED(gpuvalet_buffer_map(factor, &bytes), ENOTSUP, "global variable");
    gpuvalet_buffer_free(factor); /* does nothing */
    OK(gpuvalet_buffer_write(factor, 0, &(uint32_t){100}, 4));
    finish(kernels, launch(kernels, "call", 3, (uint64_t[]){at(0), 0}));
    CHECK(words[2] == 230);
    gpuvalet_code_free(code);
    CHECK(gpuvalet_buffer_read(table, 0, values, 4) == -EBADF);
    OK(gpuvalet_code_load(lease, 0, BYTES(stack), SIZE(stack), &code));
}

static void write_example(void)
{
    FILE *file = fopen(is_gfx942 ? "digits-gfx942.co" : "digits-gfx1100.co", "we");

    CHECK(file && fwrite(BYTES(digits), SIZE(digits), 1, file) == 1);
    OK(fclose(file));
}

static const struct scenario scenarios[] = {
    {"new-lease", new_lease},
    {"unoptimised", unoptimised},
    {"scratch", scratch},
    {"scratch-is-zeroed-and-counted", scratch_is_zeroed_and_counted},
    {"scratch-over-quota", scratch_over_quota},
    {"own-packet-with-scratch", own_packet_with_scratch},
    {"hip-kernel", hip_kernel},
    {"chain", chain},
    {"waiting-is-no-hang", waiting_is_no_hang},
    {"freed-queue", freed_queue},
    {"timing", timing},
    {"facts", facts},
    {"symbols", symbols},
    {"write-example", write_example},
};

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(64, "usage: pipeline-client GPUS [shared] SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    gpus = argv[1];
    shared = strcmp(argv[2], "shared") == 0;
    new_lease();
    for (int i = 2 + shared; i < argc; i++) {
        run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), argv[i]);
        printf("%s ok\n", argv[i]);
    }
    gpuvalet_lease_free(lease);
    return 0;
}
