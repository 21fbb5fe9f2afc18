#include "daemon/worker/smoke/vector_add.h"

#include "daemon/worker/code/runner.h"

#include <errno.h>
#include <inttypes.h>

enum {
    WORKGROUP = 256,
    GRID = 16 * WORKGROUP,
    COUNT = GRID - 96, /* the last workgroup must leave the rest alone */
    TIMEOUT_MS = 10000,
    UNTOUCHED = 0x5eed,
};

struct vectors {
    uint32_t sum[GRID], a[GRID], b[GRID];
};

static int add(struct runner *runner, const struct memory *memory, struct error *error)
{
    struct vectors *vectors = memory->bytes;
    const struct {
        uint64_t sum, a, b;
        uint32_t count;
    } arguments = {memory->address, memory->address + offsetof(struct vectors, a),
                   memory->address + offsetof(struct vectors, b), COUNT};
    struct aql_launch launch = {.grid = {GRID, 1, 1},
                                .workgroup = {WORKGROUP, 1, 1},
                                .arguments = &arguments,
                                .arguments_size = sizeof(arguments)};
    uint32_t right = 0;
    uint32_t stray = 0;

    for (uint32_t i = 0; i < GRID; i++) {
        vectors->sum[i] = UNTOUCHED;
        vectors->a[i] = i * 2654435761U;
        vectors->b[i] = 7 * i + 1;
    }
    int r = runner_run(runner, "vector_add", &launch, TIMEOUT_MS, error);
    if (r < 0)
        return r;
    for (uint32_t i = 0; i < GRID; i++) {
        right += i < COUNT && vectors->sum[i] == vectors->a[i] + vectors->b[i];
        stray += i >= COUNT && vectors->sum[i] != UNTOUCHED;
    }
    return error_set(error, right == COUNT && stray == 0 ? 0 : -EIO,
                     "%u of %d sums are right, %u stray writes; AQL queue with %" PRIu64 " bytes of save area", right,
                     COUNT, stray, runner->queue.save_area.size);
}

int smoke_vector_add(struct kfd_gpu *gpu, struct error *error)
{
    struct memory memory = {0};
    struct runner runner;
    int r = runner_open(&runner, gpu, "vector_add", error);

    if (r == 0)
        r = memory_allocate(&memory, gpu, MEMORY_CONTROL, sizeof(struct vectors), error);
    if (r == 0)
        r = add(&runner, &memory, error);
    int closed = runner_close(&runner);
    memory_free(&memory);
    return r == 0 && closed < 0 ? error_set(error, closed, "cannot destroy the queue: %m") : r;
}
