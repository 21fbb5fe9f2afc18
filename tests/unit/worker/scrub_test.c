/* The scrub and the canary on the shader interpreter, judged by what is in the chip's physical files. */
#include "daemon/worker/code/builtin.h"
#include "daemon/worker/scrub/coverage.h"
#include "daemon/worker/scrub/scrub_shader.h"
#include "daemon/worker/shaders/scrub_abi.h"
#include "tests/unit/worker/scrub_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define PATTERN 0xa5ec2e71U
#define SMALL_LAYOUTS 6 /* the first ones, since a canary takes several times as long as a scrub */

enum file {
    LDS_FILE,
    VECTOR_FILE,
    SCALAR_FILE,
    FILES,
};

static const struct shader_layout layouts[] = {
    {GFX942, 1, 1, 1, {{1}}},
    {GFX1100, 1, 1, 1, {{2}}},
    {GFX942, 2, 4, 1, {{2}, {2}, {1}, {1}}},
    {GFX1100, 1, 2, 2, {{4, 4}, {4, 4}}},
    {GFX1100, 1, 3, 2, {{4, 4}, {4, 2}, {2, 0}}},
    {GFX942, 1, 2, 1, {{2}, {2}}},
    {GFX942, 1, 4, 1, {{10}, {10}, {9}, {9}}},
    {GFX942, 1, 4, 1, {{6}, {1}, {0}, {1}}}, /* so uneven that one try is not enough */
    {GFX1100, 1, 4, 1, {{20}, {20}, {18}, {18}}},
    {GFX900, 1, 2, 1, {{2}, {1}}},
    {GFX908, 1, 2, 1, {{2}, {1}}},
    {GFX950, 2, 2, 1, {{2}, {1}}},
    {GFX1010, 1, 2, 2, {{4, 2}, {2, 0}}},
    {GFX1200, 1, 2, 2, {{4, 2}, {2, 0}}},
    {GFX1250, 2, 2, 2, {{2, 1}, {1, 1}}},
};

static struct scrub_result result;
static struct error error;
static unsigned kernels_checked; /* a bit for each */

static unsigned unit_count(void)
{
    return bench.chip->layout.xccs * bench.chip->units_per_xcc;
}

/* No kernel can write a trap handler's registers. On gfx9 only the last 16 are never anything else. */
static bool is_writable(enum file file, size_t index)
{
    if (file != SCALAR_FILE)
        return true;
    return bench.chip->shape->generation == GFX9 ? index < bench.chip->shape->sgprs - TRAP_SGPRS
                                                 : index % SCALAR_NAMES < TTMP;
}

/* The index counts the SIMDs of all units. Each stands for a quarter of its unit's LDS. */
static uint32_t *words_of(unsigned index, enum file file, size_t *count)
{
    const struct shape *shape = bench.chip->shape;
    struct unit *unit = &bench.chip->units[index / SIMDS];
    struct simd *simd = &unit->simds[index % SIMDS];

    chip_use(bench.chip, unit);
    *count = file == LDS_FILE ? shape->lds_bytes / 4 / SIMDS : file == VECTOR_FILE ? shape->vgpr_words : shape->sgprs;
    if (file == LDS_FILE)
        return (uint32_t *)unit->lds + index % SIMDS * *count;
    return file == VECTOR_FILE ? simd->vgprs : simd->sgprs;
}

static uint32_t planted_in(enum file file)
{
    return file == SCALAR_FILE ? -PATTERN : PATTERN;
}

static void plant(unsigned simd, enum file file, size_t first, size_t most)
{
    size_t count;
    uint32_t *words = words_of(simd, file, &count);

    for (size_t i = first; i < count && i - first < most; i++)
        if (is_writable(file, i))
            words[i] = planted_in(file);
}

static void plant_everywhere(void)
{
    for (unsigned simd = 0; simd < unit_count() * SIMDS; simd++)
        for (enum file file = 0; file < FILES; file++)
            plant(simd, file, 0, SIZE_MAX);
}

static uint64_t holding(enum file file, uint32_t value)
{
    uint64_t total = 0;

    for (unsigned simd = 0; simd < unit_count() * SIMDS; simd++) {
        size_t count;
        const uint32_t *words = words_of(simd, file, &count);

        for (size_t i = 0; i < count; i++)
            total += words[i] == value && is_writable(file, i);
    }
    return total;
}

static uint64_t of_file(const struct scrub_counts *words, enum file file)
{
    return file == LDS_FILE ? words->lds : file == VECTOR_FILE ? words->vectors : words->scalars;
}

static uint64_t found_anywhere(void)
{
    return result.found.lds + result.found.vectors + result.found.scalars;
}

static void run(enum scrub_command mode)
{
    if (scrub_shader_run(&bench.kfd, mode, PATTERN, &result, &error) < 0)
        fail_msg("%s on %u compute units: %s", bench.kfd.shape.target, bench.kfd.shape.cus, error.text);
}

static struct shader_layout one_unit(enum isa isa)
{
    bool has_wgps = isa == GFX1010 || isa == GFX1030 || isa == GFX1100 || isa == GFX1102 || isa == GFX1200;

    return (struct shader_layout){isa, 1, 1, 1, {{has_wgps ? 2 : 1}}};
}

static void use_one_unit(enum isa isa)
{
    struct shader_layout layout = one_unit(isa);

    bench_use(&layout);
}

static void check_scrub(void)
{
    plant_everywhere();
    run(SCRUB_CLEAN);
    for (enum file file = 0; file < FILES; file++) {
        assert_int_equal(holding(file, planted_in(file)), 0);
        assert_int_equal(holding(file, 0), of_file(&result.all, file));
    }
}

static void the_scrub_zeroes_all_that_a_kernel_can_write(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(layouts); i++) {
        bench_use(&layouts[i]);
        check_scrub();
    }
}

static void every_target_is_scrubbed(void **state)
{
    (void)state;
    for (const struct bench_target *target = bench_targets; target->version; target++) {
        struct shader_layout layout = one_unit(target->isa);

        bench_use_target(&layout, target->version);
        check_scrub();
    }
}

/* The compiler is free to move a vector instruction ahead of begin_kernel(). */
static void check_first_instructions(const uint32_t *words)
{
    const uint32_t set_mode = 0xb9800641, global_memory = 0xee, v_nop = 0x7e000000;

    words += words[0] == set_mode ? 2 : 0;
    assert_int_equal(words[0] >> 24, global_memory);
    assert_int_equal(words[3], v_nop);
}

/* The coverage takes each wave's word for how many registers it has. Here the descriptor must agree. */
static void check_allocation(struct job *job)
{
    const struct scrub_arguments *arguments = (void *)(uintptr_t)job->order.packet.arguments;
    const struct scrub_wave *wave = (void *)(uintptr_t)arguments->waves;
    const struct kernel *kernel = &job->kernel;

    assert_int_equal(kernel->lanes, scrub_lanes(&bench.kfd.shape));
    assert_false(kernel->whole_wgp);
    assert_int_equal(kernel->lds_bytes, arguments->lds_size);
    assert_int_equal(job->generation == GFX9 ? kernel->sgprs : TTMP, wave->scalars);
    if (arguments->lds_size)
        assert_int_equal(kernel->vgprs, wave->vectors);
    if (job->isa == GFX1250)
        check_first_instructions((const uint32_t *)(uintptr_t)kernel->entry);
    kernels_checked |= arguments->lds_size ? 1 : kernel->sgprs == 80 ? 2 : 4;
}

static void every_target_s_kernels_are_given_the_registers_that_they_report(void **state)
{
    size_t targets = 0, built = 0;

    (void)state;
    for (const struct bench_target *target = bench_targets; target->version; target++, targets++) {
        struct shader_layout layout = one_unit(target->isa);

        bench_use_target(&layout, target->version);
        bench.on_end = check_allocation;
        kernels_checked = 0;
        run(SCRUB_CLEAN);
        bool has_more_slots = target->isa == GFX1010 || target->isa == GFX1250;
        assert_int_equal(kernels_checked, bench.chip->shape->generation == GFX9 ? 7 : has_more_slots ? 5 : 1);
    }
    for (const struct shader *shader = shader_table; shader->name; shader++)
        built += strcmp(shader->name, "scrub") == 0;
    assert_int_equal(built, targets);
}

static void check_canary(void)
{
    run(SCRUB_CANARY_WRITE);
    run(SCRUB_CANARY_RENEW);
    for (enum file file = 0; file < FILES; file++) {
        uint64_t all = of_file(&result.all, file);
        /* A wave overwrites its first registers before it can look. */
        uint64_t least = file == LDS_FILE ? all : file == VECTOR_FILE ? all * 95 / 100 : all * 80 / 100;

        assert_in_range(of_file(&result.found, file), least, all);
        assert_int_equal(holding(file, planted_in(file)), all);
    }
    run(SCRUB_CLEAN);
    run(SCRUB_CANARY_SEARCH);
    assert_int_equal(found_anywhere(), 0);
}

static void the_canary_is_planted_everywhere_and_found_once(void **state)
{
    (void)state;
    for (size_t i = MAIN_ISAS; i < SMALL_LAYOUTS; i++) {
        bench_use(&layouts[i]);
        check_canary();
    }
    for (enum isa isa = 0; isa < ISAS; isa++) {
        use_one_unit(isa);
        check_canary();
    }
}

static void a_control_does_not_find_its_own_pattern(void **state)
{
    (void)state;
    for (enum isa isa = 0; isa < ISAS; isa++) {
        use_one_unit(isa);
        run(SCRUB_CANARY_RENEW);
        assert_int_equal(found_anywhere(), 0);
        assert_false(scrub_found_most(&result));
    }
}

/* There are as many blocks in each file as the scalar one has granules or wave slots. */
static void the_search_finds_any_block_that_a_clean_leaves(void **state)
{
    (void)state;
    for (enum isa isa = 0; isa < MAIN_ISAS; isa++) {
        unsigned blocks = isa == GFX942 ? 49 : 16;

        bench_use(&layouts[isa]);
        for (unsigned block = 0; block < blocks; block++) {
            size_t sizes[FILES];

            for (enum file file = 0; file < FILES; file++) {
                words_of(0, file, &sizes[file]);
                sizes[file] /= blocks;
                plant(block % SIMDS, file, block * sizes[file], sizes[file]);
            }
            run(SCRUB_CANARY_SEARCH);
            for (enum file file = 0; file < FILES; file++)
                assert_in_range(of_file(&result.found, file), sizes[file] / 4, sizes[file]);
        }
    }
}

static const char *dropped;

static void drop_kernel(const char *kernel, struct shader_launch *launch)
{
    if (strcmp(kernel, dropped) == 0)
        launch->packet.grid_size[0] = 0;
}

static void without_any_one_kernel_the_scrub_fails_and_the_canary_survives(void **state)
{
    static const struct {
        enum isa isa;
        const char *kernel;
    } parts[] = {{GFX942, "scrub_unit"},  {GFX942, "scrub_low"},  {GFX942, "scrub_high"},
                 {GFX1100, "scrub_unit"}, {GFX1010, "scrub_low"}, {GFX1250, "scrub_low"}};

    (void)state;
    for (size_t i = 0; i < COUNT(parts); i++) {
        use_one_unit(parts[i].isa);
        run(SCRUB_CANARY_WRITE);
        dropped = parts[i].kernel;
        bench.on_launch = drop_kernel;
        assert_int_equal(scrub_shader_run(&bench.kfd, SCRUB_CLEAN, 0, &result, &error), -EAGAIN);
        bench.on_launch = NULL;
        run(SCRUB_CANARY_SEARCH);
        assert_int_not_equal(found_anywhere(), 0);
    }
}

static void another_kernel_in_the_way_shows_in_the_coverage(void **state)
{
    static const char *const texts[MAIN_ISAS] = {
        "the shader reached the LDS and vector registers of 11 of 12 compute units, and ",
        "the shader reached the LDS and vector registers of 15 of 16 compute units, and 51840 of 55296 scalar "
        "registers",
    };

    (void)state;
    for (enum isa isa = 0; isa < MAIN_ISAS; isa++) {
        bench_use(&layouts[isa == GFX942 ? 2 : 3]);
        bench.chip->units[0].lds_pool.taken[0] = true;
        assert_int_equal(scrub_shader_run(&bench.kfd, SCRUB_CLEAN, 0, &result, &error), -EAGAIN);
        assert_memory_equal(error.text, texts[isa], strlen(texts[isa]));
    }
}

static void preempt_now_and_then(struct job *job)
{
    static unsigned slices;

    if (++slices % 23 == 0)
        shader_job_preempt(job);
}

static void preemption_leaves_nothing_unseen_and_fakes_no_find(void **state)
{
    (void)state;
    for (enum isa isa = 0; isa < MAIN_ISAS; isa++) {
        bench_use(&layouts[isa == GFX942 ? 2 : 4]);
        bench.on_slice = preempt_now_and_then;
        plant_everywhere();
        run(SCRUB_CLEAN);
        for (enum file file = 0; file < FILES; file++)
            assert_int_equal(holding(file, planted_in(file)), 0);
        run(SCRUB_CANARY_SEARCH);
        assert_int_equal(found_anywhere(), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scrub_zeroes_all_that_a_kernel_can_write),
        cmocka_unit_test(every_target_is_scrubbed),
        cmocka_unit_test(every_target_s_kernels_are_given_the_registers_that_they_report),
        cmocka_unit_test(the_canary_is_planted_everywhere_and_found_once),
        cmocka_unit_test(a_control_does_not_find_its_own_pattern),
        cmocka_unit_test(the_search_finds_any_block_that_a_clean_leaves),
        cmocka_unit_test(without_any_one_kernel_the_scrub_fails_and_the_canary_survives),
        cmocka_unit_test(another_kernel_in_the_way_shows_in_the_coverage),
        cmocka_unit_test(preemption_leaves_nothing_unseen_and_fakes_no_find),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    bench_free();
    return failed;
}
