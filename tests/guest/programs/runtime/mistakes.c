/* A program's mistakes give errors: a fork, a free in the wrong order, a call after the end, too few descriptors. */
#include "tests/guest/programs/runtime/lease.h"
#include "tests/guest/programs/runtime/scenarios.h"
#include "tests/support/kernels/kernels.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void await_line(const char *announcement)
{
    puts(announcement);
    CHECK(getchar() == '\n');
}

void forked(void)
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

void freed_late(void)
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

void freed_in_use(void)
{
    free_in_use(GPUVALET_GTT, MIB);
    free_in_use(GPUVALET_VRAM, PAGE);
    start_pooling();
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++)
        free_in_use(memory, 16);
    CHECK(in_use(GPUVALET_VRAM) == 0);
}

void launches(void)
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

void released(void)
{
    OK(gpuvalet_lease_release(lease));
    REFUSED(gpuvalet_queue_fill(queue, latch, 0, 1, 4, NULL), ECANCELED, "released");
}

/* It has read nothing from the daemon when it submits. */
void revoked(void)
{
    finish();
    await_line("ready");
    REFUSED(gpuvalet_queue_fill(queue, latch, 0, 1, 4, NULL), ECANCELED, "has ended");
    CHECK(gpuvalet_queue_doorbell(queue, gpuvalet_queue_write_pointer(queue)) == -ECANCELED);
}

void no_descriptors(void)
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

/* The held queue stands for a persistent kernel, and has a write to freed memory still to come. */
void taken_back(void)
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
