#include "tests/guest/programs/runtime/lease.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define ADDRESS(address) (uint32_t)(address), (uint32_t)((address) >> 32)

struct gpuvalet_request *request;
struct gpuvalet_lease *lease;
struct gpuvalet_queue *queue;
struct gpuvalet_buffer *latch;
volatile uint32_t *latch_word;

struct gpuvalet_buffer *new_buffer(enum gpuvalet_memory memory, uint64_t size)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_buffer_new(lease, 0, memory, size, &buffer));
    return buffer;
}

void set_up(void)
{
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &queue));
    latch = new_buffer(GPUVALET_GTT, PAGE);
    OK(gpuvalet_buffer_map(latch, (void **)&latch_word));
}

void finish(void)
{
    uint64_t ticket;

    OK(gpuvalet_queue_submit(queue, NULL, 0, &ticket));
    OK(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS));
}

uint64_t hold(void)
{
    const uint32_t packet[] = {0xb0000008, ADDRESS(gpuvalet_buffer_address(latch)), 1, UINT32_MAX, 0x0fff0004};
    uint64_t ticket;

    *latch_word = 0;
    OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
    return ticket;
}

void let_go(void)
{
    *latch_word = 1;
    finish();
}

uint32_t first_word(struct gpuvalet_buffer *buffer)
{
    uint32_t word;

    OK(gpuvalet_buffer_read(buffer, 0, &word, sizeof(word)));
    return word;
}

void works(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE);

    CHECK(first_word(vram) == 0);
    OK(gpuvalet_queue_fill(queue, vram, 0, 5, PAGE, NULL));
    finish();
    CHECK(first_word(vram) == 5);
    gpuvalet_buffer_free(vram);
}

uint64_t in_use(enum gpuvalet_memory memory)
{
    struct gpuvalet_buffer *buffer;

    REFUSED(gpuvalet_buffer_new(lease, 0, memory, 1ULL << 50, &buffer), EDQUOT, " bytes and ");
    return strtoull(strstr(gpuvalet_error(), " bytes and ") + strlen(" bytes and "), NULL, 10);
}

void limit_descriptors(rlim_t count)
{
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, DESCRIPTORS}));
}

void start_pooling(void)
{
    limit_descriptors(FEW_DESCRIPTORS);
    for (int i = 0; i < FEW_DESCRIPTORS; i++)
        new_buffer(GPUVALET_GTT, 1);
}

void all_calls_fail(struct gpuvalet_buffer *buffer, int error)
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
