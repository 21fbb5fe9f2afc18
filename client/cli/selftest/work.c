#include "client/cli/selftest/work.h"

enum {
    SIZE = 5 << 20, /* more than one packet */
    WORDS = SIZE / 4,
    WORK_TIMEOUT_MS = 30000,
    FILL_PATTERN = 0x5a17c3e9,
};

static int make_buffers(struct selftest *test)
{
    int r = gpuvalet_queue_new(test->lease, 0, GPUVALET_SDMA, 0, &test->queue);

    if (r == 0)
        r = gpuvalet_buffer_new(test->lease, 0, GPUVALET_GTT, SIZE, &test->upload);
    if (r == 0)
        r = gpuvalet_buffer_new(test->lease, 0, GPUVALET_GTT, SIZE, &test->download);
    if (r == 0)
        r = gpuvalet_buffer_new(test->lease, 0, GPUVALET_VRAM, SIZE, &test->vram);
    if (r == 0)
        r = gpuvalet_buffer_map(test->upload, (void **)&test->sent);
    return r < 0 ? r : gpuvalet_buffer_map(test->download, (void **)&test->received);
}

static void expect(struct selftest *test, uint32_t first, uint32_t step)
{
    for (uint32_t i = 0; i < WORDS; i++) {
        test->sent[i] = first + i * step;
        test->received[i] = ~test->sent[i];
    }
}

/* `r` is the result of submitting the work before. */
static struct outcome read_back(struct selftest *test, int r, const char *what)
{
    uint64_t ticket = 0;

    if (r == 0)
        r = gpuvalet_queue_copy(test->queue, test->download, 0, test->vram, 0, SIZE, &ticket);
    if (r == 0)
        r = gpuvalet_queue_wait(test->queue, ticket, WORK_TIMEOUT_MS);
    if (library_result(r) < 0)
        return CALL_FAILED(r);
    for (uint32_t i = 0; i < WORDS; i++)
        if (test->received[i] != test->sent[i])
            return FAILED("the word at byte %u is 0x%08x, not 0x%08x", 4 * i, test->received[i], test->sent[i]);
    return PASSED("%d MiB %s", SIZE >> 20, what);
}

struct outcome selftest_memory(struct selftest *test)
{
    int r = make_buffers(test);

    if (r == 0)
        expect(test, 0, 0);
    return read_back(test, r, "of new VRAM read as zero");
}

struct outcome selftest_fill(struct selftest *test)
{
    expect(test, FILL_PATTERN, 0);
    return read_back(test, gpuvalet_queue_fill(test->queue, test->vram, 0, FILL_PATTERN, SIZE, NULL),
                     "of VRAM filled and read back");
}

struct outcome selftest_copy(struct selftest *test)
{
    expect(test, 1, 2654435761U);
    return read_back(test, gpuvalet_queue_copy(test->queue, test->vram, 0, test->upload, 0, SIZE, NULL),
                     "went from GTT to VRAM and back unchanged");
}
