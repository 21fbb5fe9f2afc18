#include "daemon/worker/scrub/scrub_shader.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/worker/code/runner.h"
#include "daemon/worker/scrub/coverage.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

enum {
    TIMEOUT_MS = 20000,
    STALL_NS = 2000000000,
    /* The dispatcher gives each shader engine as many workgroups, so a large engine needs more than an even share. The
     * surplus doubles with each try. */
    FIRST_SURPLUS = 2,
    LAST_SURPLUS = 8,
    LOW_GRANULES = 12, /* that a workgroup of scrub_low takes on each SIMD, with its trap handlers' */
    HIGHEST = 3 * LOW_GRANULES,
};

/*
 * On gfx9 a wave gets the lowest free granules of its SIMD's scalar file, and cannot write the last of them, which is
 * its trap handler's. Waves of two sizes leave no gap in common:
 *
 *   scrub_unit               0-5  7-12  14-19  21-26
 *   scrub_low                0-4  6-10  12-16  18-22  24-28  30-34  36-40  42-46
 *   scrub_high above 24                               24-29  31-36
 *   scrub_high above 36                                             36-41  43-48
 */
static const uint32_t heights[] = {2 * LOW_GRANULES, HIGHEST};

/* A queue, and the dispatch that it has or last had. */
struct stream {
    struct runner runner;
    struct memory memory; /* the waves' reports; its last word releases the workgroups that stay */
    uint32_t groups, group_waves;
};

struct scrub {
    const struct compute_shape *shape;
    struct stream main, low;
    struct scrub_arguments arguments;
    struct scrub_coverage coverage;
    struct scrub_counts *found;
};

static uint32_t unit_waves(const struct compute_shape *shape)
{
    return SCRUB_UNIT_ITEMS / scrub_lanes(shape);
}

static uint32_t slots_of_cu(const struct compute_shape *shape)
{
    return shape->simds_per_cu * shape->waves_per_simd;
}

static int check_shape(const struct compute_shape *shape, struct error *error)
{
    uint32_t slots = slots_of_cu(shape);
    bool slots_fit = scrub_shares_scalars(shape) ? slots >= 2 * unit_waves(shape)
                                                 : slots >= unit_waves(shape) && slots % SCRUB_SMALL_WAVES == 0;

    if (shape->lds_size % SCRUB_LDS_STRIDE == 0 && slots_fit)
        return 0;
    return error_set(error, -EOPNOTSUPP,
                     "the scrub shader does not fit this %s, with %u compute units of %u SIMDs, %u waves on each, "
                     "and %u bytes of LDS",
                     shape->target, shape->cus, shape->simds_per_cu, shape->waves_per_simd, shape->lds_size);
}

/* Workgroups for one compute unit: those that stay to fill it up to `height`, and one more that finds it full and
 * exits. */
static uint32_t low_groups(uint32_t height)
{
    return height / LOW_GRANULES + 1;
}

static int stream_open(struct stream *stream, struct kfd_gpu *gpu, struct error *error)
{
    /* Apart from the surplus, no launch has more waves than the GPU has slots. */
    uint64_t waves = (uint64_t)LAST_SURPLUS * gpu->shape.cus * slots_of_cu(&gpu->shape);
    int r = runner_open(&stream->runner, gpu, "scrub", error);

    return r < 0 ? r
                 : memory_allocate(&stream->memory, gpu, MEMORY_CONTROL,
                                   waves * sizeof(struct scrub_wave) + sizeof(uint32_t), error);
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

static int start(struct scrub *scrub, struct stream *stream, const char *kernel, uint32_t waves, uint32_t groups,
                 struct error *error)
{
    uint32_t items = waves * scrub_lanes(scrub->shape);
    struct scrub_arguments *arguments = &scrub->arguments;
    const struct aql_launch launch = {.grid = {groups * items, 1, 1},
                                      .workgroup = {items, 1, 1},
                                      .dynamic_lds = items == SCRUB_UNIT_ITEMS ? scrub->shape->lds_size : 0,
                                      .arguments = arguments,
                                      .arguments_size = sizeof(*arguments)};

    stream->groups = groups;
    stream->group_waves = waves;
    arguments->lds_size = launch.dynamic_lds;
    arguments->waves = stream->memory.address;
    arguments->release = stream->memory.address + release_offset(stream);
    assert(sizeof(struct scrub_wave) * groups * waves <= release_offset(stream));
    memset(stream->memory.bytes, 0, sizeof(struct scrub_wave) * groups * stream->group_waves);
    set_release(stream, false);
    return runner_launch(&stream->runner, kernel, &launch, error);
}

/* Waits until every workgroup has started, or none has for a while. The coverage check catches any that was missed. */
static int await_groups(struct stream *stream, struct error *error)
{
    const struct scrub_wave *waves = stream->memory.bytes;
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

static int finish(struct scrub *scrub, struct stream *stream, struct error *error)
{
    const struct scrub_wave *waves = stream->memory.bytes;
    int r = runner_wait(&stream->runner, TIMEOUT_MS, error);

    for (size_t i = 0; r == 0 && i < (size_t)stream->groups * stream->group_waves; i++) {
        if (i % stream->group_waves == 0)
            scrub_coverage_add(&scrub->coverage, &waves[i], stream->group_waves);
        scrub->found->lds += waves[i].lds_found;
        scrub->found->vectors += waves[i].vectors_found;
        scrub->found->scalars += waves[i].scalars_found;
    }
    return r;
}

/* The low workgroups always leave room for one more on their compute unit, so they never hold up the dispatcher. */
static int scrub_above(struct scrub *scrub, uint32_t height, uint32_t groups, struct error *error)
{
    scrub->arguments.height = height;
    int r = start(scrub, &scrub->low, "scrub_low", SCRUB_SMALL_WAVES, groups * low_groups(height), error);
    if (r == 0)
        r = await_groups(&scrub->low, error);
    if (r == 0)
        r = start(scrub, &scrub->main, "scrub_high", SCRUB_SMALL_WAVES, groups, error);
    if (r == 0)
        r = await_groups(&scrub->main, error);
    set_release(&scrub->low, true);
    if (r == 0)
        r = finish(scrub, &scrub->main, error);
    return r < 0 ? r : finish(scrub, &scrub->low, error);
}

/* gfx10.1 and gfx1250 have more wave slots than a workgroup can take. Small ones stay in all but the highest, and the
 * rest pass through those. */
static int scrub_slots(struct scrub *scrub, uint32_t groups, struct error *error)
{
    const struct compute_shape *shape = scrub->shape;
    uint32_t groups_of_cu = slots_of_cu(shape) / SCRUB_SMALL_WAVES;

    scrub->arguments.height = shape->waves_per_simd - SCRUB_SMALL_WAVES / shape->simds_per_cu;
    int r = start(scrub, &scrub->main, "scrub_low", SCRUB_SMALL_WAVES, groups * groups_of_cu, error);
    if (r == 0)
        r = await_groups(&scrub->main, error);
    set_release(&scrub->main, true);
    return r < 0 ? r : finish(scrub, &scrub->main, error);
}

static int try_once(struct scrub *scrub, uint32_t groups, struct error *error)
{
    int r = start(scrub, &scrub->main, "scrub_unit", unit_waves(scrub->shape), groups, error);

    if (r == 0)
        r = finish(scrub, &scrub->main, error);
    for (size_t i = 0; r == 0 && scrub_shares_scalars(scrub->shape) && i < COUNT_OF(heights); i++)
        r = scrub_above(scrub, heights[i], groups, error);
    if (r == 0 && !scrub_shares_scalars(scrub->shape) && slots_of_cu(scrub->shape) > unit_waves(scrub->shape))
        r = scrub_slots(scrub, groups, error);
    return r;
}

/* Counts `sought` and overwrites it with `word`, everywhere. Coverage adds up over the tries. Nothing is counted twice,
 * since the first visit has overwritten it. */
static int replace(struct scrub *scrub, uint32_t sought, uint32_t word, struct error *error)
{
    int r = scrub_coverage_open(&scrub->coverage, scrub->shape, error);

    scrub->arguments = (struct scrub_arguments){.sought = sought, .word = word};
    for (uint32_t surplus = FIRST_SURPLUS; r == 0; surplus *= 2) {
        r = try_once(scrub, surplus * scrub->shape->cus, error);
        if (surplus == LAST_SURPLUS || scrub_coverage_is_full(&scrub->coverage))
            break;
    }
    if (r == 0)
        r = scrub_coverage_check(&scrub->coverage, error);
    scrub_coverage_close(&scrub->coverage);
    return r;
}

static int run_mode(struct scrub *scrub, enum scrub_command mode, uint32_t pattern, struct error *error)
{
    int r = mode == SCRUB_CANARY_WRITE ? 0 : replace(scrub, mode == SCRUB_CLEAN ? 0 : pattern, 0, error);

    if (mode == SCRUB_CLEAN || mode == SCRUB_CANARY_SEARCH || (r < 0 && r != -EAGAIN))
        return r;
    int written = replace(scrub, 0, pattern, error);
    return written < 0 ? written : r;
}

bool scrub_found_most(const struct scrub_result *result)
{
    return 2 * result->found.lds >= result->all.lds && 2 * result->found.vectors >= result->all.vectors &&
           2 * result->found.scalars >= result->all.scalars;
}

int scrub_shader_run(struct kfd_gpu *gpu, enum scrub_command mode, uint32_t pattern, struct scrub_result *result,
                     struct error *error)
{
    struct scrub scrub = {.shape = &gpu->shape, .found = &result->found};
    int r = stream_open(&scrub.main, gpu, error);

    *result = (struct scrub_result){.all = scrub_all_words(&gpu->shape)};
    if (r == 0)
        r = check_shape(&gpu->shape, error);
    if (r == 0 && scrub_shares_scalars(&gpu->shape))
        r = stream_open(&scrub.low, gpu, error);
    if (r == 0)
        r = run_mode(&scrub, mode, pattern, error);
    int closed = stream_close(&scrub.low);
    int main_closed = stream_close(&scrub.main);
    if (closed == 0)
        closed = main_closed;
    return r == 0 && closed < 0 ? error_set(error, closed, "cannot destroy a queue: %m") : r;
}
