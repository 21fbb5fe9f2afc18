#include "daemon/worker/clean/scrub_shader.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "common/base/spin.h"
#include "daemon/worker/clean/coverage.h"
#include "daemon/worker/code/runner.h"

#include <errno.h>
#include <string.h>

enum {
    TIMEOUT_MS = 20000,
    STALL_NS = 2000000000,
    /* The dispatcher gives each shader engine as many workgroups, so a large engine needs more than an even share. The
     * surplus doubles with each try. */
    FIRST_SURPLUS = 2,
    LAST_SURPLUS = 8,
    LOW_GRANULES = 12, /* that a workgroup of sweep_low takes on each SIMD, with its trap handlers' */
    HIGHEST = 3 * LOW_GRANULES,
};

/*
 * On gfx9 a wave gets the lowest free granules of its SIMD's scalar file, and cannot write the last of them, which is
 * its trap handler's. Waves of two sizes leave no gap in common:
 *
 *   sweep_unit               0-5  7-12  14-19  21-26
 *   sweep_low                0-4  6-10  12-16  18-22  24-28  30-34  36-40  42-46
 *   sweep_high above 24                               24-29  31-36
 *   sweep_high above 36                                             36-41  43-48
 */
static const uint32_t heights[] = {2 * LOW_GRANULES, HIGHEST};

/* A queue, and the dispatch that it has or last had. */
struct stream {
    struct runner runner;
    struct memory memory; /* the waves' reports, and in its last word the release */
    uint32_t groups, group_waves;
};

struct sweep {
    const struct compute_shape *shape;
    struct stream main, low;
    struct sweep_arguments arguments;
    struct sweep_coverage coverage;
    struct scrub_counts *found;
};

static uint32_t unit_waves(const struct compute_shape *shape)
{
    return SWEEP_UNIT_ITEMS / sweep_lanes(shape);
}

static uint32_t slots_of_cu(const struct compute_shape *shape)
{
    return shape->simds_per_cu * shape->waves_per_simd;
}

static int check_shape(const struct compute_shape *shape, struct error *error)
{
    uint32_t slots = slots_of_cu(shape);
    bool slots_fit = sweep_shares_scalars(shape) ? slots >= 2 * unit_waves(shape)
                                                 : slots >= unit_waves(shape) && slots % SWEEP_SMALL_WAVES == 0;

    if (shape->lds_size % SWEEP_LDS_STRIDE == 0 && slots_fit)
        return 0;
    return error_set(error, -EOPNOTSUPP,
                     "the sweep shader does not fit this %s, with %u compute units of %u SIMDs, %u waves on each, "
                     "and %u bytes of LDS",
                     shape->target, shape->cus, shape->simds_per_cu, shape->waves_per_simd, shape->lds_size);
}

/* Those that stay, and one that finds its compute unit taken up to the height and leaves. */
static uint32_t low_groups(uint32_t height)
{
    return height / LOW_GRANULES + 1;
}

static int stream_open(struct stream *stream, struct kfd_gpu *gpu, struct error *error)
{
    /* But for the surplus, no launch has more waves than the GPU has slots. */
    uint64_t waves = (uint64_t)LAST_SURPLUS * gpu->shape.cus * slots_of_cu(&gpu->shape);
    int r = runner_open(&stream->runner, gpu, "scrub", error);

    return r < 0 ? r
                 : memory_allocate(&stream->memory, gpu, MEMORY_CONTROL,
                                   waves * sizeof(struct sweep_wave) + sizeof(uint32_t), error);
}

static int stream_close(struct stream *stream)
{
    int r = runner_close(&stream->runner);

    if (r == 0)
        memory_free(&stream->memory);
    return r;
}

static uint64_t release_offset(const struct stream *stream)
{
    return stream->memory.size - sizeof(uint32_t);
}

static void set_release(const struct stream *stream, bool released)
{
    __atomic_store_n((uint32_t *)((char *)stream->memory.bytes + release_offset(stream)), released, __ATOMIC_SEQ_CST);
}

static int start(struct sweep *sweep, struct stream *stream, const char *kernel, uint32_t waves, uint32_t groups,
                 struct error *error)
{
    uint32_t items = waves * sweep_lanes(sweep->shape);
    struct sweep_arguments *arguments = &sweep->arguments;
    const struct aql_launch launch = {.grid = {groups * items, 1, 1},
                                      .workgroup = {items, 1, 1},
                                      .dynamic_lds = items == SWEEP_UNIT_ITEMS ? sweep->shape->lds_size : 0,
                                      .arguments = arguments,
                                      .arguments_size = sizeof(*arguments)};

    stream->groups = groups;
    stream->group_waves = waves;
    arguments->lds_size = launch.dynamic_lds;
    arguments->waves = stream->memory.address;
    arguments->release = stream->memory.address + release_offset(stream);
    memset(stream->memory.bytes, 0, sizeof(struct sweep_wave) * groups * stream->group_waves);
    set_release(stream, false);
    return runner_launch(&stream->runner, kernel, &launch, error);
}

/* Waits until each workgroup has had its turn, or none has come for a while. The coverage will tell if that matters. */
static int await_groups(struct stream *stream, struct error *error)
{
    const struct sweep_wave *waves = stream->memory.bytes;
    uint64_t progress_ns = monotonic_ns();

    for (size_t seen = 0; seen < stream->groups && monotonic_ns() - progress_ns < STALL_NS;) {
        if (__atomic_load_n(&waves[seen * stream->group_waves].scalars, __ATOMIC_ACQUIRE)) {
            seen++;
            progress_ns = monotonic_ns();
            continue;
        }
        int r = runner_wait(&stream->runner, 0, error);
        if (r != -ETIMEDOUT)
            return r;
    }
    return 0;
}

static int finish(struct sweep *sweep, struct stream *stream, struct error *error)
{
    const struct sweep_wave *waves = stream->memory.bytes;
    int r = runner_wait(&stream->runner, TIMEOUT_MS, error);

    for (size_t i = 0; r == 0 && i < (size_t)stream->groups * stream->group_waves; i++) {
        if (i % stream->group_waves == 0)
            sweep_coverage_add(&sweep->coverage, &waves[i], stream->group_waves);
        sweep->found->lds += waves[i].lds_found;
        sweep->found->vectors += waves[i].vectors_found;
        sweep->found->scalars += waves[i].scalars_found;
    }
    return r;
}

/* The low workgroups always leave room for one more on their compute unit, so they never hold up the dispatcher. */
static int sweep_above(struct sweep *sweep, uint32_t height, uint32_t groups, struct error *error)
{
    sweep->arguments.height = height;
    int r = start(sweep, &sweep->low, "sweep_low", SWEEP_SMALL_WAVES, groups * low_groups(height), error);
    if (r == 0)
        r = await_groups(&sweep->low, error);
    if (r == 0)
        r = start(sweep, &sweep->main, "sweep_high", SWEEP_SMALL_WAVES, groups, error);
    if (r == 0)
        r = await_groups(&sweep->main, error);
    set_release(&sweep->low, true);
    if (r == 0)
        r = finish(sweep, &sweep->main, error);
    return r < 0 ? r : finish(sweep, &sweep->low, error);
}

/* gfx10.1 and gfx1250 have more wave slots than a workgroup can take. Small ones stay in all but the highest, and the
 * rest pass through those. */
static int sweep_slots(struct sweep *sweep, uint32_t groups, struct error *error)
{
    const struct compute_shape *shape = sweep->shape;
    uint32_t groups_of_cu = slots_of_cu(shape) / SWEEP_SMALL_WAVES;

    sweep->arguments.height = shape->waves_per_simd - SWEEP_SMALL_WAVES / shape->simds_per_cu;
    int r = start(sweep, &sweep->main, "sweep_low", SWEEP_SMALL_WAVES, groups * groups_of_cu, error);
    if (r == 0)
        r = await_groups(&sweep->main, error);
    set_release(&sweep->main, true);
    return r < 0 ? r : finish(sweep, &sweep->main, error);
}

static int try_once(struct sweep *sweep, uint32_t groups, struct error *error)
{
    int r = start(sweep, &sweep->main, "sweep_unit", unit_waves(sweep->shape), groups, error);

    if (r == 0)
        r = finish(sweep, &sweep->main, error);
    for (size_t i = 0; r == 0 && sweep_shares_scalars(sweep->shape) && i < COUNT_OF(heights); i++)
        r = sweep_above(sweep, heights[i], groups, error);
    if (r == 0 && !sweep_shares_scalars(sweep->shape) && slots_of_cu(sweep->shape) > unit_waves(sweep->shape))
        r = sweep_slots(sweep, groups, error);
    return r;
}

/* What one try has reached counts for the next. A second visit finds nothing, since the first has replaced it. */
static int replace(struct sweep *sweep, uint32_t sought, uint32_t word, struct error *error)
{
    int r = sweep_coverage_open(&sweep->coverage, sweep->shape, error);

    sweep->arguments = (struct sweep_arguments){.sought = sought, .word = word};
    for (uint32_t surplus = FIRST_SURPLUS; r == 0; surplus *= 2) {
        r = try_once(sweep, surplus * sweep->shape->cus, error);
        if (surplus == LAST_SURPLUS || sweep_coverage_is_full(&sweep->coverage))
            break;
    }
    if (r == 0)
        r = sweep_coverage_check(&sweep->coverage, error);
    sweep_coverage_close(&sweep->coverage);
    return r;
}

static int run_mode(struct sweep *sweep, enum scrub_command mode, uint32_t pattern, struct error *error)
{
    int r = mode == SCRUB_CANARY_WRITE ? 0 : replace(sweep, mode == SCRUB_CLEAN ? 0 : pattern, 0, error);

    if (mode == SCRUB_CLEAN || mode == SCRUB_CANARY_SEARCH || (r < 0 && r != -EAGAIN))
        return r;
    int written = replace(sweep, 0, pattern, error);
    return written < 0 ? written : r;
}

bool sweep_found_most(const struct sweep_result *result)
{
    return 2 * result->found.lds >= result->all.lds && 2 * result->found.vectors >= result->all.vectors &&
           2 * result->found.scalars >= result->all.scalars;
}

int sweep_run(struct kfd_gpu *gpu, enum scrub_command mode, uint32_t pattern, struct sweep_result *result,
              struct error *error)
{
    struct sweep sweep = {.shape = &gpu->shape, .found = &result->found};
    int r = stream_open(&sweep.main, gpu, error);

    *result = (struct sweep_result){.all = sweep_all_words(&gpu->shape)};
    if (r == 0)
        r = check_shape(&gpu->shape, error);
    if (r == 0 && sweep_shares_scalars(&gpu->shape))
        r = stream_open(&sweep.low, gpu, error);
    if (r == 0)
        r = run_mode(&sweep, mode, pattern, error);
    int closed = stream_close(&sweep.low);
    int main_closed = stream_close(&sweep.main);
    if (closed == 0)
        closed = main_closed;
    return r == 0 && closed < 0 ? error_set(error, closed, "cannot destroy a queue: %m") : r;
}
