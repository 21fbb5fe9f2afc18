/* compute-client GPUS SCENARIO...: runs the scenarios, in order, on brokered leases. For test_compute.py. */
#include "scenario.h"
#include "tests/support/kernels/kernels.h"

#include <err.h>
#include <errno.h>
#include <gpuvalet.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAGE = 4096,
    PATIENCE_MS = 60000,
    THREADS = 4,
    STORES = 20, /* by each thread: together more than the ring holds */
    LATCH = 1023,
    WILD_PAGE = 0x12345000,
};

static const uint32_t one[3] = {1, 1, 1};
static const char *gpus;
static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *queue; /* with the smallest ring */
static struct gpuvalet_code *code;
static struct gpuvalet_buffer *page;
static volatile uint32_t *words; /* the page's */
static bool is_gfx942, shared;

static int load(bool for_gfx942, struct gpuvalet_code **loaded)
{
    return for_gfx942 ? gpuvalet_code_load(lease, 0, kernels_gfx942, kernels_gfx942_size, loaded)
                      : gpuvalet_code_load(lease, 0, kernels_gfx1100, kernels_gfx1100_size, loaded);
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
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, PAGE, &queue));
    is_gfx942 = strcmp(gpuvalet_queue_target(queue), "gfx942") == 0;
    OK(load(is_gfx942, &code));
    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, PAGE, &page));
    OK(gpuvalet_buffer_map(page, (void **)&words));
}

static uint64_t address_of(size_t word)
{
    return gpuvalet_buffer_address(page) + 4 * word;
}

static const struct gpuvalet_kernel *kernel(const char *name)
{
    const struct gpuvalet_kernel *found;

    OK(gpuvalet_code_kernel(code, name, &found));
    return found;
}

static uint64_t launch(const char *name, const void *arguments, size_t size)
{
    uint64_t ticket;

    OK(gpuvalet_queue_launch(queue, kernel(name), one, one, 0, arguments, size, &ticket));
    return ticket;
}

static uint64_t store(uint64_t address, uint32_t value)
{
    return launch("store", (uint64_t[]){address, value}, 16);
}

static uint64_t hold(void)
{
    words[LATCH] = 0;
    return launch("hold", (uint64_t[]){address_of(LATCH)}, 8);
}

static bool is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = gpuvalet_queue_fd(queue), .events = POLLIN}, 1, timeout_ms) == 1;
}

static void work(void)
{
    OK(gpuvalet_queue_wait(queue, store(address_of(0), 0xc0ffee), PATIENCE_MS));
    CHECK(words[0] == 0xc0ffee);
}

static void relocation(void)
{
    gpuvalet_code_free(code);
    OK(load(is_gfx942, &code));
    OK(gpuvalet_queue_wait(queue, launch("follow_pointer", (uint64_t[]){address_of(1)}, 8), PATIENCE_MS));
    CHECK(words[1] == 42);
}

static void hidden(void)
{
    uint64_t ticket;

    OK(gpuvalet_queue_launch(queue, kernel("show_hidden"), (uint32_t[]){11, 5, 1}, (uint32_t[]){4, 4, 1}, 0,
                             (uint64_t[]){address_of(0)}, 8, &ticket));
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
    CHECK(words[0] == 2 && words[1] == 1 && words[2] == 1);
    CHECK(words[3] == (4 | 4 << 16) && words[4] == (1 | 3 << 16) && words[5] == 1);
}

static void polling(void)
{
    uint64_t ticket = hold();
    uint64_t done;

    REFUSED(gpuvalet_queue_wait(queue, ticket, 20), ETIMEDOUT, "not done");
    OK(gpuvalet_queue_dispatch(queue, &done));
    CHECK(done == ticket - 1);
    words[LATCH] = 1;
    while (done < ticket) {
        CHECK(is_readable(PATIENCE_MS));
        OK(gpuvalet_queue_dispatch(queue, &done));
    }
}

static void *store_and_wait(void *argument)
{
    uint32_t first = *(uint32_t *)argument;

    for (uint32_t i = first; i < first + STORES; i++) {
        /* No timeout, after which a lost wake-up would pass unseen. */
        OK(gpuvalet_queue_wait(queue, store(address_of(i), ~i), -1));
        CHECK(words[i] == ~i);
    }
    return NULL;
}

static void threads(void)
{
    pthread_t ids[THREADS];
    uint32_t firsts[THREADS];

    for (uint32_t i = 0; i < THREADS; i++) {
        firsts[i] = i * STORES;
        OK(pthread_create(&ids[i], NULL, store_and_wait, &firsts[i]));
    }
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_join(ids[i], NULL));
}

static void own_packets(void)
{
    uint64_t packet[8] = {0x1502 | 1 << 16 | 1ULL << 32 | 1ULL << 48, 1 | 1ULL << 32, 1 | 1ULL << 32, 0,
                          gpuvalet_kernel_address(kernel("store")),   address_of(512)};
    uint64_t write = gpuvalet_queue_write_pointer(queue);
    uint64_t ticket;
    size_t size;
    char *ring = gpuvalet_queue_ring(queue, &size);
    uint64_t *slot = (uint64_t *)(ring + write * sizeof(packet) % size);

    CHECK(gpuvalet_kernel_segment_size(kernel("store")) == 12 && gpuvalet_kernel_lds_size(kernel("store")) == 0);
    memcpy((uint32_t *)words + 512, (uint64_t[]){address_of(0), 77}, 16);
    memcpy((uint32_t *)words + 768, (uint64_t[]){address_of(1), 78}, 16);
    memcpy(slot + 1, packet + 1, sizeof(packet) - 8);
    __atomic_store_n(slot, packet[0], __ATOMIC_RELEASE);
    REFUSED(gpuvalet_queue_doorbell(queue, write + 64), EINVAL, "counts packets");
    OK(gpuvalet_queue_doorbell(queue, write + 1));
    packet[5] = address_of(768);
    OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
    CHECK(words[0] == 77 && words[1] == 78);
}

static void refusals(void)
{
    const struct gpuvalet_kernel *found;
    struct gpuvalet_code *other;
    struct gpuvalet_queue *copier;
    uint64_t arguments[2] = {0};

    REFUSED(load(!is_gfx942, &other), ENOEXEC, "compile it with -mcpu=");
    REFUSED(gpuvalet_code_load(lease, 0, kernels_gfx942, 999, &other), ENOEXEC, "cut short");
    REFUSED(gpuvalet_code_kernel(code, "stor", &found), ENOENT, "only \"store\"");
    REFUSED(gpuvalet_code_kernel(code, "needs_hostcall", &found), ENOTSUP, "hidden_hostcall_buffer");
    REFUSED(gpuvalet_queue_launch(queue, kernel("store"), one, one, 0, arguments, 8, NULL), EINVAL, "takes 12 bytes");
    REFUSED(gpuvalet_queue_submit(queue, arguments, 16, NULL), EINVAL, "multiple of 64");
    REFUSED(gpuvalet_queue_fill(queue, page, 0, 0, 4, NULL), EINVAL, "GPUVALET_SDMA");
    REFUSED(gpuvalet_lease_set_hang_limit(lease, 0), EINVAL, "at least 1 ms");
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 0, &copier));
    REFUSED(gpuvalet_queue_launch(copier, kernel("store"), one, one, 0, arguments, 16, NULL), EINVAL, "GPUVALET_AQL");
    gpuvalet_queue_free(copier);
}

static unsigned long long gtt_in_use(void)
{
    struct gpuvalet_buffer *buffer;

    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 1ULL << 60, &buffer), EDQUOT, "bytes and ");
    return strtoull(strstr(gpuvalet_error(), "bytes and ") + strlen("bytes and "), NULL, 10);
}

static void save_area_counts(void)
{
    struct gpuvalet_queue *second;
    unsigned long long before = gtt_in_use();

    OK(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, 0, &second));
    CHECK(gtt_in_use() > before + (2 << 20)); /* the rest of a queue takes less than 1 MiB */
    gpuvalet_queue_free(second);
    CHECK(gtt_in_use() == before);
}

struct waiter {
    pthread_t id;
    uint64_t ticket;
    int result;
    char error[256];
};

static void *wait_for_failure(void *argument)
{
    struct waiter *waiter = argument;

    waiter->result = gpuvalet_queue_wait(queue, waiter->ticket, -1);
    snprintf(waiter->error, sizeof(waiter->error), "%s", gpuvalet_error());
    return NULL;
}

static void all_waiters_fail(uint64_t ticket, int error)
{
    struct waiter waiters[THREADS];

    for (size_t i = 0; i < THREADS; i++) {
        waiters[i].ticket = ticket;
        OK(pthread_create(&waiters[i].id, NULL, wait_for_failure, &waiters[i]));
    }
    for (size_t i = 0; i < THREADS; i++) {
        OK(pthread_join(waiters[i].id, NULL));
        if (waiters[i].result != -error)
            errx(1, "a waiter got %d: %s", waiters[i].result, waiters[i].error);
    }
    CHECK(is_readable(PATIENCE_MS) && gpuvalet_queue_dispatch(queue, NULL) == -error);
    printf("woken %s: %s\n", strerrorname_np(error), waiters[0].error);
}

static void fault(void)
{
    all_waiters_fail(store(WILD_PAGE + 8, 1), EFAULT);
    CHECK(gpuvalet_queue_fault_address(queue) == WILD_PAGE);
}

static void hang(void)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_lease_set_hang_limit(lease, 300));
    all_waiters_fail(hold(), EDEADLK);
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, 1, &buffer), EDEADLK, "no progress");
}

static void bad_packet(void)
{
    uint64_t ticket;

    OK(gpuvalet_queue_submit(queue, (uint64_t[8]){0x7f}, 64, &ticket));
    all_waiters_fail(ticket, ENOEXEC);
}

static void stuck(void)
{
    uint64_t ticket = hold();

    puts("waiting");
    all_waiters_fail(ticket, EIO);
}

static void rest(void)
{
    char line[16];

    puts("resting");
    CHECK(fgets(line, sizeof(line), stdin));
}

static struct gpuvalet_buffer *new_vram(void)
{
    struct gpuvalet_buffer *vram;

    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, PAGE, &vram));
    return vram;
}

static void write_vram(void)
{
    OK(gpuvalet_buffer_write(new_vram(), 0, one, sizeof(one)));
}

static void map_vram(void)
{
    OK(gpuvalet_buffer_map(new_vram(), &(void *){0}));
}

static void export_vram(void)
{
    CHECK(gpuvalet_buffer_fd(new_vram()) >= 0);
}

static void share_vram(void)
{
    OK(gpuvalet_buffer_share(new_vram(), 1));
}

/* From another lease, since an export would have the same effect on this one. */
static void import_vram(void)
{
    gpus = "0";
    shared = true;
    new_lease();
    struct gpuvalet_lease *exporter = lease;
    int dmabuf = gpuvalet_buffer_fd(new_vram());
    lease = NULL;
    new_lease();
    OK(gpuvalet_buffer_import(lease, dmabuf, &(struct gpuvalet_buffer *){0}));
    gpuvalet_lease_free(exporter);
}

static void write_example(void)
{
    FILE *file = fopen("add.co", "we");

    CHECK(file && fwrite(is_gfx942 ? example_gfx942 : example_gfx1100,
                         is_gfx942 ? example_gfx942_size : example_gfx1100_size, 1, file) == 1);
    OK(fclose(file));
}

static const struct scenario scenarios[] = {
    {"work", work},
    {"relocation", relocation},
    {"hidden", hidden},
    {"polling", polling},
    {"threads", threads},
    {"own-packets", own_packets},
    {"refusals", refusals},
    {"save-area-counts", save_area_counts},
    {"fault", fault},
    {"hang", hang},
    {"bad-packet", bad_packet},
    {"stuck", stuck},
    {"rest", rest},
    {"new-lease", new_lease},
    {"write-vram", write_vram},
    {"map-vram", map_vram},
    {"export-vram", export_vram},
    {"share-vram", share_vram},
    {"import-vram", import_vram},
    {"write-example", write_example},
};

static void run(const char *name)
{
    run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), name);
    printf("%s ok\n", name);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(64, "usage: compute-client GPUS SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    gpus = argv[1];
    new_lease();
    for (int i = 2; i < argc; i++)
        run(argv[i]);
    gpuvalet_lease_free(lease);
    return 0;
}
