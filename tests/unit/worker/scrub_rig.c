/* The linker takes these in place of runner.c and memory.c. The code objects, the loader and the packets are real. */
#include "tests/unit/worker/scrub_rig.h"

#include "daemon/worker/code/builtin.h"
#include "daemon/worker/code/kernel.h"
#include "daemon/worker/code/runner.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    PAGE = 4096,
    SLICES_PER_MS = 8,
};

struct bench bench;

static struct hardware_queue {
    const struct runner *runner;
    struct job *job;
    _Alignas(AQL_ARGUMENTS_ALIGNMENT) uint8_t arguments[AQL_ARGUMENTS_SIZE];
} queues[2];

const struct bench_target bench_targets[] = {
    {90000, GFX900},
    {90002, GFX900},
    {90004, GFX900},
    {90006, GFX900},
    {90012, GFX900},
    {90008, GFX908},
    {90010, GFX90A},
    {90402, GFX942},
    {90400, GFX942},
    {90401, GFX942},
    {90500, GFX950},
    {100100, GFX1010},
    {100101, GFX1010},
    {100102, GFX1010},
    {100103, GFX1010},
    {100300, GFX1030},
    {100301, GFX1030},
    {100302, GFX1030},
    {100303, GFX1030},
    {100304, GFX1030},
    {100305, GFX1030},
    {100306, GFX1030},
    {110000, GFX1100},
    {110001, GFX1100},
    {110501, GFX1100},
    {110002, GFX1102},
    {110003, GFX1102},
    {110500, GFX1102},
    {110502, GFX1102},
    {110503, GFX1102},
    {110504, GFX1102},
    {110700, GFX1102},
    {110701, GFX1102},
    {120000, GFX1200},
    {120001, GFX1200},
    {120500, GFX1250},
    {0},
};

void bench_free(void)
{
    shader_chip_free(bench.chip);
    bench = (struct bench){0};
}

/* The worker learns the GPU's shape from what KFD's topology would say of it. */
void bench_use_target(const struct shader_layout *layout, uint32_t version)
{
    struct error error;

    bench_free();
    bench.chip = shader_chip_new(layout);
    const struct shape *shape = bench.chip->shape;
    struct topology_node node = {.gfx_target_version = version,
                                 .simd_count = layout->xccs * bench.chip->units_per_xcc * SIMDS};
    TEXT_FORMAT(node.properties.text, "simd_per_cu %u\nmax_waves_per_simd %u\nlds_size_in_kb %u\nnum_xcc %u\n",
                SIMDS / shape->compute_units, shape->slots, shape->lds_bytes / shape->compute_units / 1024,
                layout->xccs);
    if (compute_shape_read(&bench.kfd.shape, &node, &error) < 0)
        fail_msg("%s", error.text);
}

void bench_use(const struct shader_layout *layout)
{
    const struct bench_target *target = bench_targets;

    while (target->isa != layout->isa)
        target++;
    bench_use_target(layout, target->version);
}

int memory_allocate(struct memory *memory, struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                    struct error *error)
{
    (void)error;
    *memory = (struct memory){.gpu = gpu, .kind = kind, .size = (size + PAGE - 1) / PAGE * PAGE};
    memory->bytes = aligned_alloc(PAGE, memory->size);
    assert_non_null(memory->bytes);
    memset(memory->bytes, 0, memory->size);
    memory->address = (uintptr_t)memory->bytes;
    return 0;
}

void memory_free(struct memory *memory)
{
    free(memory->bytes);
    *memory = (struct memory){0};
}

static struct hardware_queue *queue_of(const struct runner *runner)
{
    struct hardware_queue *queue = &queues[queues[0].runner != runner];

    assert_ptr_equal(queue->runner, runner);
    return queue;
}

int runner_open(struct runner *runner, struct kfd_gpu *gpu, const char *shader, struct error *error)
{
    *runner = (struct runner){0};
    queue_of(NULL)->runner = runner;
    assert_int_equal(shader_open(&runner->code, shader, &gpu->shape, error), 0);
    memory_allocate(&runner->image, gpu, MEMORY_CONTROL, runner->code.image_size, error);
    return code_object_place(&runner->code, runner->image.bytes, runner->image.address, error);
}

static bool move_bytes(void *context, enum shader_access access, uint64_t address, void *data, size_t size)
{
    void *remote = (void *)(uintptr_t)address;

    (void)context;
    memcpy(access == SHADER_WRITE ? remote : data, access == SHADER_WRITE ? data : remote, size);
    return true;
}

int runner_launch(struct runner *runner, const char *kernel, const struct aql_launch *launch, struct error *error)
{
    struct hardware_queue *queue = queue_of(runner);
    /* Without `exchange`: the scrub must need no atomics. */
    struct shader_launch order = {.memory.transfer = move_bytes, .xccs = bench.chip->layout.xccs};
    struct aql_ring ring = {.packets = (uint8_t *)&order.packet,
                            .size = AQL_RING_MIN,
                            .pointers = &(struct aql_pointers){0},
                            .arguments = queue->arguments,
                            .arguments_address = (uintptr_t)queue->arguments};
    struct aql_kernel found;

    assert_null(queue->job);
    assert_int_equal(code_object_kernel(&runner->code, runner->image.address, kernel, &found, error), 0);
    assert_int_equal(aql_check_launch(&found, launch, error->text, sizeof(error->text)), 0);
    assert_true(aql_write_launch(&ring, &found, launch));
    if (bench.on_launch)
        bench.on_launch(kernel, &order);
    queue->job = shader_job_new(bench.chip, &order);
    return 0;
}

static void run_slice(struct hardware_queue *queue)
{
    struct shader_result result = shader_job_run(queue->job);

    if (result.outcome == SHADER_RUNNING) {
        if (bench.on_slice)
            bench.on_slice(queue->job);
        return;
    }
    if (result.outcome != SHADER_DONE)
        fail_msg("the kernel ended with %u at %08x %08x", result.outcome, result.encoding[0], result.encoding[1]);
    if (bench.on_end)
        bench.on_end(queue->job);
    shader_job_free(queue->job);
    queue->job = NULL;
}

int runner_wait(struct runner *runner, uint32_t timeout_ms, struct error *error)
{
    for (unsigned slices = (timeout_ms + 1) * SLICES_PER_MS; queue_of(runner)->job; slices--) {
        if (!slices)
            return error_set(error, -ETIMEDOUT, "the kernel did not finish");
        for (struct hardware_queue *queue = queues; queue < queues + COUNT(queues); queue++)
            if (queue->job)
                run_slice(queue);
    }
    return 0;
}

int runner_close(struct runner *runner)
{
    if (!runner->image.bytes)
        return 0;
    struct hardware_queue *queue = queue_of(runner);
    shader_job_free(queue->job);
    queue->job = NULL;
    queue->runner = NULL;
    memory_free(&runner->image);
    code_object_close(&runner->code);
    return 0;
}
