/* Starting afresh within one lease. */
#include "tests/guest/programs/runtime/lease.h"
#include "tests/guest/programs/runtime/scenarios.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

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

void kept_doorbell(void)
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
void failing(void)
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
