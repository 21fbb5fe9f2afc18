/* runtime-client GPU SCENARIO...: uses the library as a runtime does, mistakes included. Each scenario has a lease of
 * its own, which is shared if GPU ends in a plus. For test_broker_runtime.py. */
#include "scenario.h"
#include "tests/support/kernels/kernels.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <gpuvalet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s (%s)", __LINE__, #condition, gpuvalet_error()))
#define OK(call) CHECK((call) == 0)
#define REFUSED(call, error, words) CHECK((call) == -(error) && strstr(gpuvalet_error(), words))
#define ADDRESS(address) (uint32_t)(address), (uint32_t)((address) >> 32)

enum {
    PAGE = 4096,
    MIB = 1 << 20,
    PATIENCE_MS = 60000,
    DESCRIPTORS = 1024,
    FEW_DESCRIPTORS = 64,
};

static struct gpuvalet_request *request;
static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *queue; /* with the smallest ring */
static struct gpuvalet_buffer *latch;
static volatile uint32_t *latch_word;

static struct gpuvalet_buffer *new_buffer(enum gpuvalet_memory memory, uint64_t size)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_buffer_new(lease, 0, memory, size, &buffer));
    return buffer;
}

static void set_up(void)
{
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &queue));
    latch = new_buffer(GPUVALET_GTT, PAGE);
    OK(gpuvalet_buffer_map(latch, (void **)&latch_word));
}

static void finish(void)
{
    uint64_t ticket;

    OK(gpuvalet_queue_submit(queue, NULL, 0, &ticket));
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
}

/* Until let_go(), with a packet that polls memory. */
static uint64_t hold(void)
{
    const uint32_t packet[] = {0xb0000008, ADDRESS(gpuvalet_buffer_address(latch)), 1, UINT32_MAX, 0x0fff0004};
    uint64_t ticket;

    *latch_word = 0;
    OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
    return ticket;
}

static void let_go(void)
{
    *latch_word = 1;
    finish();
}

static uint32_t first_word(struct gpuvalet_buffer *buffer)
{
    uint32_t word;

    OK(gpuvalet_buffer_read(buffer, 0, &word, sizeof(word)));
    return word;
}

static void works(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE);

    CHECK(first_word(vram) == 0);
    OK(gpuvalet_queue_fill(queue, vram, 0, 5, PAGE, NULL));
    finish();
    CHECK(first_word(vram) == 5);
    gpuvalet_buffer_free(vram);
}

/* As the worker says in a refusal. */
static uint64_t in_use(enum gpuvalet_memory memory)
{
    struct gpuvalet_buffer *buffer;

    REFUSED(gpuvalet_buffer_new(lease, 0, memory, 1ULL << 50, &buffer), EDQUOT, " bytes and ");
    return strtoull(strstr(gpuvalet_error(), " bytes and ") + strlen(" bytes and "), NULL, 10);
}

static void limit_descriptors(rlim_t count)
{
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, DESCRIPTORS}));
}

/* From now on small buffers are pooled. */
static void start_pooling(void)
{
    limit_descriptors(FEW_DESCRIPTORS);
    for (int i = 0; i < FEW_DESCRIPTORS; i++)
        new_buffer(GPUVALET_GTT, 1);
}

static void await_line(const char *announcement)
{
    puts(announcement);
    CHECK(getchar() == '\n');
}

/* Every call that can fail, and then every free, in the order that a garbage collector might choose. */
static void all_calls_fail(struct gpuvalet_buffer *buffer, int error)
{
    uint64_t ticket;
    size_t size;
    void *bytes;
    char byte = 0;

    CHECK(gpuvalet_queue_fill(queue, buffer, 0, 1, 4, &ticket) == error);
    CHECK(gpuvalet_queue_copy(queue, buffer, 0, latch, 0, 4, &ticket) == error);
    CHECK(gpuvalet_queue_submit(queue, NULL, 0, &ticket) == error);
    CHECK(gpuvalet_queue_doorbell(queue, gpuvalet_queue_write_pointer(queue)) == error);
    CHECK(gpuvalet_queue_wait(queue, 1, 0) == error);
    CHECK(gpuvalet_queue_dispatch(queue, &ticket) == error);
    CHECK(gpuvalet_queue_fd(queue) == error);
    CHECK(!gpuvalet_queue_ring(queue, &size) && size == 0 && gpuvalet_queue_fault_address(queue) == 0);
    CHECK(gpuvalet_buffer_read(buffer, 0, &byte, 1) == error && gpuvalet_buffer_write(buffer, 0, &byte, 1) == error);
    CHECK(gpuvalet_buffer_map(buffer, &bytes) == error && gpuvalet_buffer_share(buffer, 0) == error);
    gpuvalet_buffer_free(buffer);
    gpuvalet_queue_free(queue);
    gpuvalet_buffer_free(latch);
}

static void forked(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE), *more;
    uint64_t ticket = hold();
    int status;

    for (int lease_first = 0; lease_first < 2; lease_first++) {
        pid_t child = fork();

        if (child == 0) {
            REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 1, &more), ECHILD, "a child takes its own");
            if (lease_first)
                gpuvalet_lease_free(lease);
            all_calls_fail(vram, lease_first ? -EBADF : -ECHILD);
            if (!lease_first)
                gpuvalet_lease_free(lease);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    REFUSED(gpuvalet_queue_wait(queue, ticket, 0), ETIMEDOUT, "not done");
    OK(gpuvalet_queue_fill(queue, vram, 0, 3, PAGE, NULL));
    let_go();
    CHECK(first_word(vram) == 3);
}

static void freed_late(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE);

    gpuvalet_lease_free(lease);
    OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    struct gpuvalet_buffer *newer = new_buffer(GPUVALET_GTT, PAGE);
    CHECK(gpuvalet_buffer_fd(vram) == -EBADF && gpuvalet_buffer_address(vram) == 0);
    all_calls_fail(vram, -EBADF);
    CHECK(first_word(newer) == 0);
}

static void free_in_use(enum gpuvalet_memory memory, uint64_t size)
{
    struct gpuvalet_buffer *neighbour = new_buffer(memory, size), *old = new_buffer(memory, size);
    uint64_t address = gpuvalet_buffer_address(old);

    hold();
    OK(gpuvalet_queue_fill(queue, old, 0, 0xbad, size, NULL));
    gpuvalet_buffer_free(old);
    struct gpuvalet_buffer *fresh = new_buffer(memory, size);
    CHECK(gpuvalet_buffer_address(fresh) != address);
    let_go();
    CHECK(first_word(fresh) == 0);
    struct gpuvalet_buffer *later = new_buffer(memory, size);
    CHECK(first_word(later) == 0);
    gpuvalet_buffer_free(later);
    gpuvalet_buffer_free(fresh);
    gpuvalet_buffer_free(neighbour);
}

static void freed_in_use(void)
{
    free_in_use(GPUVALET_GTT, MIB);
    free_in_use(GPUVALET_VRAM, PAGE);
    start_pooling();
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++)
        free_in_use(memory, 16);
    CHECK(in_use(GPUVALET_VRAM) == 0);
}

static void launches(void)
{
    static const uint32_t one[3] = {1, 1, 1};
    struct gpuvalet_buffer *old = new_buffer(GPUVALET_GTT, PAGE);
    const uint64_t at_latch[] = {gpuvalet_buffer_address(latch)}, to_old[] = {gpuvalet_buffer_address(old), 0xbad};
    const struct gpuvalet_kernel *hold_kernel, *store, *stale;
    struct gpuvalet_code *code, *freed;
    struct gpuvalet_queue *compute;
    uint64_t ticket;
    int status;

    OK(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, PAGE, &compute));
    bool is_gfx942 = strcmp(gpuvalet_queue_target(compute), "gfx942") == 0;
    for (int i = 0; i < 2; i++)
        OK(gpuvalet_code_load(lease, 0, is_gfx942 ? kernels_gfx942 : kernels_gfx1100,
                              is_gfx942 ? kernels_gfx942_size : kernels_gfx1100_size, i ? &freed : &code));
    OK(gpuvalet_code_kernel(code, "hold", &hold_kernel));
    OK(gpuvalet_code_kernel(code, "store", &store));
    OK(gpuvalet_code_kernel(freed, "store", &stale));
    pid_t child = fork();
    if (child == 0)
        _exit(gpuvalet_queue_launch(compute, store, one, one, 0, to_old, sizeof(to_old), NULL) != -ECHILD);
    CHECK(waitpid(child, &status, 0) == child && status == 0);

    OK(gpuvalet_queue_launch(compute, hold_kernel, one, one, 0, at_latch, sizeof(at_latch), NULL));
    OK(gpuvalet_queue_launch(compute, stale, one, one, 0, to_old, sizeof(to_old), &ticket));
    gpuvalet_code_free(freed);
    gpuvalet_buffer_free(old);
    struct gpuvalet_buffer *fresh = new_buffer(GPUVALET_GTT, PAGE);
    REFUSED(gpuvalet_queue_launch(compute, stale, one, one, 0, to_old, sizeof(to_old), NULL), EBADF, "been freed");
    gpuvalet_queue_set_nonblocking(compute, 1);
    while ((status = gpuvalet_queue_launch(compute, hold_kernel, one, one, 0, at_latch, sizeof(at_latch), &ticket)) ==
           0)
        continue;
    CHECK(status == -EAGAIN && gpuvalet_queue_wait(compute, 1, 0) == -ETIMEDOUT);
    *latch_word = 1;
    OK(gpuvalet_queue_wait(compute, ticket, PATIENCE_MS));
    CHECK(first_word(fresh) == 0);
    OK(gpuvalet_lease_release(lease));
    CHECK(gpuvalet_queue_launch(compute, store, one, one, 0, to_old, sizeof(to_old), NULL) == -ECANCELED);
}

static void released(void)
{
    OK(gpuvalet_lease_release(lease));
    REFUSED(gpuvalet_queue_fill(queue, latch, 0, 1, 4, NULL), ECANCELED, "released");
}

/* It has read nothing from the daemon when it submits. */
static void revoked(void)
{
    finish();
    await_line("ready");
    REFUSED(gpuvalet_queue_fill(queue, latch, 0, 1, 4, NULL), ECANCELED, "has ended");
    CHECK(gpuvalet_queue_doorbell(queue, gpuvalet_queue_write_pointer(queue)) == -ECANCELED);
}

static void no_descriptors(void)
{
    struct gpuvalet_buffer *buffer = new_buffer(GPUVALET_VRAM, MIB);
    uint64_t before = in_use(GPUVALET_GTT);
    struct gpuvalet_queue *other;
    int last = -1;

    limit_descriptors(FEW_DESCRIPTORS);
    for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
        last = fd;
    gpuvalet_buffer_free(buffer);
    CHECK(dup(STDIN_FILENO) >= 0 && in_use(GPUVALET_VRAM) == 0);
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, MIB, &buffer), EMFILE, "ulimit -n");
    CHECK(gpuvalet_buffer_new(lease, 0, GPUVALET_HOST, MIB, &buffer) == -EMFILE);
    finish();
    /* More often than a lease may have queues, with room for none of a queue's descriptors and for some. */
    for (int i = 0; i < 10; i++) {
        CHECK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &other) == -EMFILE);
        if (i % 2)
            close(last--);
    }
    CHECK(in_use(GPUVALET_GTT) == before);
    while (last > FEW_DESCRIPTORS / 2)
        close(last--);
    works();
}

static void many_buffers(void)
{
    enum {
        COUNT = 100000
    };
    static struct gpuvalet_buffer *buffers[COUNT];
    static const enum gpuvalet_memory kinds[] = {GPUVALET_VRAM, GPUVALET_GTT, GPUVALET_HOST};
    uint64_t before = in_use(GPUVALET_GTT);

    for (uint32_t i = 0; i < COUNT; i++) {
        buffers[i] = new_buffer(kinds[i % 3], 16);
        CHECK(gpuvalet_buffer_address(buffers[i]) % 256 == 0);
        if (i % 3 == 0 && i % 5000 != 0)
            continue;
        CHECK(first_word(buffers[i]) == 0);
        OK(gpuvalet_buffer_write(buffers[i], 0, &i, sizeof(i)));
    }
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK((i % 3 == 0 && i % 5000 != 0) || first_word(buffers[i]) == i);
    uint64_t charged = in_use(GPUVALET_VRAM) + in_use(GPUVALET_GTT) - before;
    printf("charged %llu\n", (unsigned long long)charged);
    for (uint32_t i = 0; i < COUNT; i++)
        gpuvalet_buffer_free(buffers[i]);
    CHECK(in_use(GPUVALET_VRAM) == 0);
}

static void exported(void)
{
    start_pooling();
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++) {
        struct gpuvalet_buffer *secret = new_buffer(memory, 16), *buffer = new_buffer(memory, 16), *imported;
        uint32_t words[PAGE / 4];

        OK(gpuvalet_queue_fill(queue, secret, 0, 1, 16, NULL));
        OK(gpuvalet_queue_fill(queue, buffer, 0, 2, 16, NULL));
        OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(buffer), &imported));
        CHECK(gpuvalet_buffer_size(imported) == PAGE);
        OK(gpuvalet_buffer_read(imported, 0, words, PAGE));
        for (size_t i = 0; i < PAGE / 4; i++)
            CHECK(words[i] == (i < 4 ? 2 : 0));
        OK(gpuvalet_queue_fill(queue, buffer, 0, 3, 16, NULL));
        finish();
        CHECK(first_word(imported) == 3 && first_word(secret) == 1 && gpuvalet_buffer_address(secret) != 0);
        REFUSED(gpuvalet_buffer_fd(secret), EBUSY, "before gpuvalet_buffer_address()");
    }
}

/* More buffers than descriptors, none of them pooled. */
static void without_descriptors(void)
{
    struct gpuvalet_buffer *vram = NULL, *gtt = NULL, *imported;
    uint32_t *words;

    limit_descriptors(FEW_DESCRIPTORS);
    for (int i = 0; i < FEW_DESCRIPTORS / 2 - 4; i++) {
        vram = new_buffer(GPUVALET_VRAM, 16);
        gtt = new_buffer(GPUVALET_GTT, 16);
    }
    for (int i = 0; i < FEW_DESCRIPTORS; i++)
        new_buffer(GPUVALET_GTT, MIB / 2);
    uint64_t address = gpuvalet_buffer_address(vram);
    int mapped = gpuvalet_buffer_map(vram, (void **)&words);
    OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(vram), &imported));
    OK(gpuvalet_queue_fill(queue, imported, 0, 6, 16, NULL));
    OK(gpuvalet_queue_copy(queue, gtt, 0, vram, 0, 16, NULL));
    finish();
    CHECK(gpuvalet_buffer_address(vram) == address && (mapped == -ENOTSUP || (mapped == 0 && words[0] == 6)));
    OK(gpuvalet_lease_release(lease));
    CHECK(first_word(gtt) == 6);
}

static void loaded(void)
{
    enum {
        SIZE = 2 * MIB + 13
    };
    static unsigned char written[SIZE], got[SIZE];
    int file = memfd_create("weights", 0);

    for (size_t i = 0; i < SIZE; i++)
        written[i] = (unsigned char)(1 + i % 251);
    CHECK(write(file, written, SIZE) == SIZE);
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++) {
        struct gpuvalet_buffer *buffer = new_buffer(memory, SIZE);

        OK(gpuvalet_buffer_load(buffer, 3, file, 5, SIZE - 5));
        OK(gpuvalet_buffer_read(buffer, 0, got, SIZE));
        CHECK(memcmp(got + 3, written + 5, SIZE - 5) == 0 && got[2] == 0 && got[SIZE - 2] == 0);
        REFUSED(gpuvalet_buffer_load(buffer, 0, file, 1, SIZE), ENODATA, "no byte at offset 2097165");
        REFUSED(gpuvalet_buffer_load(buffer, 1, file, 0, SIZE), EINVAL, "do not fit");
        REFUSED(gpuvalet_buffer_load(buffer, 0, -1, 0, SIZE), EBADF, "descriptor -1");
    }
    close(file);
}

static void nonblocking(void)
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

static void interrupted(void)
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

static void extended(void)
{
    uint64_t before = gpuvalet_lease_expires_at(lease);

    OK(gpuvalet_lease_extend(lease, 600000));
    CHECK(llabs((long long)(gpuvalet_lease_expires_at(lease) - before) - 600000) < 1000);
    OK(gpuvalet_lease_release(lease));
    CHECK(gpuvalet_lease_extend(lease, 1000) == -ECANCELED);
}

static void restart(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_GTT, PAGE);

    OK(gpuvalet_lease_restart(lease));
    all_calls_fail(vram, -EBADF);
    CHECK(in_use(GPUVALET_VRAM) == 0 && in_use(GPUVALET_GTT) == 0);
    set_up();
    works();
    puts("restarted");
}

/* The held queue stands for a persistent kernel, and has a write to freed memory still to come. */
static void taken_back(void)
{
    struct gpuvalet_buffer *stray = new_buffer(GPUVALET_GTT, PAGE);
    uint64_t address = gpuvalet_buffer_address(stray), room, ticket;

    OK(gpuvalet_lease_set_hang_limit(lease, GPUVALET_FOREVER));
    OK(gpuvalet_lease_fact(lease, 0, GPUVALET_FACT_HOST_FREE, &room));
    hold();
    OK(gpuvalet_queue_fill(queue, stray, 0, 0xbad, PAGE, NULL));
    uint64_t end = hold();
    gpuvalet_buffer_free(stray);
    for (enum gpuvalet_memory memory = GPUVALET_GTT; memory <= GPUVALET_HOST; memory++)
        for (int i = 0; i < 4; i++)
            gpuvalet_buffer_free(new_buffer(memory, room / 2));
    CHECK(gpuvalet_buffer_address(new_buffer(GPUVALET_GTT, PAGE)) != address);
    *latch_word = 1;
    int r = gpuvalet_queue_wait(queue, end, PATIENCE_MS);
    while (r == 0 && (r = gpuvalet_queue_submit(queue, NULL, 0, &ticket)) == 0)
        r = gpuvalet_queue_wait(queue, ticket, PATIENCE_MS);
    CHECK(r == -EFAULT && gpuvalet_queue_fault_address(queue) == address);
}

/* Moves the one dma-buf that a child would not inherit to where the library does not unmap it. */
static void *keep_doorbell(void)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    void *page = NULL, *start, *end;
    char line[512];

    CHECK(maps);
    while (fgets(line, sizeof(line), maps) && !(page && strstr(line, "VmFlags:") && strstr(line, " dc")))
        if (sscanf(line, "%p-%p", &start, &end) == 2)
            page = strstr(line, "/dmabuf:") ? start : NULL;
    CHECK(page && !feof(maps) && fclose(maps) == 0);
    void *kept = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, kept) == kept);
    CHECK(mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    return kept;
}

static void kept_doorbell(void)
{
    CHECK(gpuvalet_queue_doorbell_kind(queue) == GPUVALET_DOORBELL_DIRECT);
    void *kept = keep_doorbell();
    restart();
    CHECK(gpuvalet_queue_doorbell_kind(queue) == GPUVALET_DOORBELL_RELAYED);
    OK(munmap(kept, PAGE));
    for (int i = 0; i < 2; i++) {
        restart();
        CHECK(gpuvalet_queue_doorbell_kind(queue) == GPUVALET_DOORBELL_DIRECT);
    }
}

/* Each line of input says how the GPU is to fail next. */
static void failing(void)
{
    const uint32_t write_to_nowhere[] = {0x8000000b, 0x12345000, 0, 1, 3};
    char line[16];

    printf("lease %llu\n", (unsigned long long)gpuvalet_lease_id(lease));
    while (fgets(line, sizeof(line), stdin)) {
        struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, MIB);
        int expected = line[0] == 'f' ? -EFAULT : line[0] == 'h' ? -EDEADLK : -EIO;
        struct gpuvalet_queue *other;

        OK(gpuvalet_queue_fill(queue, vram, 0, 0xbad, MIB, NULL));
        OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 0, &other));
        uint64_t ticket = hold();
        if (expected == -EFAULT)
            OK(gpuvalet_queue_submit(other, write_to_nowhere, sizeof(write_to_nowhere), NULL));
        else if (expected == -EDEADLK)
            OK(gpuvalet_lease_set_hang_limit(lease, 50));
        puts("waiting");
        CHECK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS) == expected);
        CHECK(gpuvalet_lease_set_hang_limit(lease, 30000) == 0);
        OK(gpuvalet_lease_restart(lease));
        set_up();
        restart();
    }
}

static const struct scenario scenarios[] = {
    {"forked", forked},
    {"freed-late", freed_late},
    {"freed-in-use", freed_in_use},
    {"launches", launches},
    {"without-descriptors", without_descriptors},
    {"released", released},
    {"revoked", revoked},
    {"no-descriptors", no_descriptors},
    {"many-buffers", many_buffers},
    {"exported", exported},
    {"loaded", loaded},
    {"nonblocking", nonblocking},
    {"interrupted", interrupted},
    {"extended", extended},
    {"taken-back", taken_back},
    {"kept-doorbell", kept_doorbell},
    {"failing", failing},
};

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(64, "usage: runtime-client GPU[+] SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    OK(gpuvalet_request_new(&request));
    gpuvalet_request_set_shared(request, strchr(argv[1], '+') != NULL);
    OK(gpuvalet_request_set_gpus(request, strtok(argv[1], "+")));
    gpuvalet_request_set_duration(request, 3600000);
    for (int i = 2; i < argc; i++) {
        limit_descriptors(DESCRIPTORS);
        OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
        set_up();
        run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), argv[i]);
        gpuvalet_lease_free(lease);
        printf("%s ok\n", argv[i]);
    }
    return 0;
}
