/* The shader interpreter on clang's output, with this process's memory in place of a GPU address space. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/shader/samples/code.h"
#include "tests/emulator/shader/samples/samples.h"
#include "tests/emulator/shader/shader.h"

#include <cmocka.h>

#define SECRET 0x5ec2e7
#define SCRATCH_WAVES 16
#define STACK_BYTES 2048

static const struct shader_layout two_xccs = {GFX942, 2, 3, 1, {{1}, {1}, {1}}},
                                  radeon = {GFX1100, 1, 2, 2, {{4, 4}, {4, 4}}};
static const struct shader_layout uneven[MAIN_ISAS] = {{GFX942, 1, 4, 1, {{2}, {2}, {1}, {1}}},
                                                       {GFX1100, 1, 2, 2, {{4, 2}, {2, 0}}}};

static const struct target {
    const uint8_t *code;
    const struct shader_layout *layout;
    unsigned slots;
} targets[] =
    {
        {code_gfx942, &two_xccs, 6 * 32},        {code_gfx942_preload, &two_xccs, 6 * 32},
        {code_gfx942_unoptimised, &two_xccs, 0}, {code_gfx1100, &radeon, 16 * 32},
        {code_gfx1100_wave64, &radeon, 16 * 32}, {code_gfx1100_unoptimised, &radeon, 0},
},
  *target;

static struct {
    _Alignas(4096) uint8_t image[CODE_IMAGE_BYTES];
    uint8_t scratch[SCRATCH_WAVES * 64 * 2 * STACK_BYTES];
    struct shader_launch launch;
    struct arguments arguments;
    uint8_t hidden_arguments[512];
    _Alignas(8) u32 out[1 << 16], first[4096], second[4096];
} memory;

static struct shader_chip *chip;
static struct job *job;
static struct shader_result ending;
static unsigned refuse_every, accesses;

static bool refused(uint64_t address, uint64_t size)
{
    assert_in_range(address, (uintptr_t)&memory, (uintptr_t)(&memory + 1) - size);
    return refuse_every && ++accesses % refuse_every == 0;
}

static bool move_bytes(void *context, enum shader_access access, uint64_t address, void *data, size_t size)
{
    void *remote = (void *)(uintptr_t)address;

    assert_ptr_equal(context, &memory);
    if (refused(address, size))
        return false;
    memcpy(access == SHADER_WRITE ? remote : data, access == SHADER_WRITE ? data : remote, size);
    return true;
}

static bool exchange(void *context, uint64_t address, unsigned size, uint64_t *expected, uint64_t desired)
{
    uint64_t old = 0;

    if (!move_bytes(context, SHADER_READ, address, &old, size))
        return false;
    if (old == *expected)
        memcpy((void *)(uintptr_t)address, &desired, size);
    *expected = old;
    return true;
}

static void use_chip(const struct shader_layout *layout)
{
    shader_job_free(job);
    shader_chip_free(chip);
    job = NULL;
    chip = layout ? shader_chip_new(layout) : NULL;
}

static struct shader_packet *prepare(const char *kernel, unsigned items, unsigned group_size, u32 number)
{
    uint64_t offset = code_find(target->code, kernel);
    const uint32_t *descriptor = (const uint32_t *)(memory.image + offset);
    bool has_stack = descriptor[1] || field(descriptor[14], 11, 1);

    assert_int_not_equal(offset, 0);
    memory.arguments = (struct arguments){memory.out, memory.first, memory.second, number};
    memory.launch = (struct shader_launch){
        .memory = {move_bytes, exchange, &memory},
        .xccs = chip->layout.xccs,
        .packet = {.group_size = {group_size, 1, 1},
                   .grid_size = {items, 1, 1},
                   .lds_bytes = descriptor[0],
                   .private_bytes = has_stack ? descriptor[1] + STACK_BYTES : 0,
                   .descriptor = (uintptr_t)descriptor,
                   .arguments = (uintptr_t)&memory.arguments},
        .packet_address = (uintptr_t)&memory.launch.packet,
        .scratch_address = (uintptr_t)memory.scratch,
        .scratch_waves = SCRATCH_WAVES,
        .scratch_wave_bytes = sizeof(memory.scratch) / SCRATCH_WAVES,
    };
    memset(memory.out, 0, sizeof(memory.out));
    shader_job_free(job);
    job = NULL;
    return &memory.launch.packet;
}

/* Returns whether the dispatch has ended. */
static bool run_slices(unsigned count)
{
    job = job ?: shader_job_new(chip, &memory.launch);
    do
        ending = shader_job_run(job);
    while (--count && ending.outcome == SHADER_RUNNING);
    return ending.outcome != SHADER_RUNNING;
}

static void finish(enum shader_outcome outcome)
{
    assert_true(run_slices(100000));
    if (ending.outcome != outcome)
        fail_msg("target %td ended with %u at %#lx: %08x %08x", target - targets, ending.outcome,
                 ending.pc - (uintptr_t)memory.image, ending.encoding[0], ending.encoding[1]);
}

static void clean(void)
{
    for (unsigned i = 0; i < chip->layout.xccs; i++)
        assert_true(shader_chip_clean(chip, i));
}

static void fill_inputs(void)
{
    static const u32 edges[] = {0, 1, 0x8000, 0x7fffffff, 0x80000000, 0xffffffff};
    uint64_t state = 1;

    for (size_t i = 0; i < COUNT(memory.first); i++) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        memory.first[i] = (state >> 20) % 4 ? state >> 32 : edges[(state >> 32) % COUNT(edges)];
    }
}

static void adds_vectors(void)
{
    for (unsigned i = 0; i < 1024; i++) {
        memory.first[i] = bits((float)i);
        memory.second[i] = bits(0.25F * (float)i);
    }
    prepare("vector_add", 1024, 128, 1000);
    finish(SHADER_DONE);
    for (unsigned i = 0; i < 1024; i++)
        assert_int_equal(memory.out[i], i < 1000 ? bits(1.25F * (float)i) : 0);
}

static void compare_with_host(const char *kernel, unsigned count, unsigned group_size)
{
    static const char *const texts[MOST_EXPRESSIONS] = {
#undef EXPRESSION
#define EXPRESSION(expression) #expression,
#include "tests/emulator/shader/samples/expressions.def"
    };

    fill_inputs();
    prepare(kernel, count, group_size, 0);
    finish(SHADER_DONE);
    for (unsigned i = 0; i < count; i++) {
        u64 expected[MOST_EXPRESSIONS] = {0}, found[MOST_EXPRESSIONS];
        const u32 *in = memory.first + 3 * i;

        evaluate(in, expected);
        memcpy(found, memory.out + 2 * MOST_EXPRESSIONS * i, sizeof(found));
        for (unsigned j = 0; j < MOST_EXPRESSIONS; j++)
            if (found[j] != expected[j])
                fail_msg("target %td, %s of %#x, %#x, %#x: %#lx, not %#lx", target - targets, texts[j], in[0], in[1],
                         in[2], found[j], expected[j]);
    }
}

static void computes_in_lanes_as_the_host_does(void)
{
    compare_with_host("by_lane", 500, 100);
}

static void computes_in_scalars_as_the_host_does(void)
{
    compare_with_host("by_wave", 100, 1);
}

static void shares_lds_and_counts_atomically(void)
{
    unsigned size = target->slots ? 1024 : 256;
    u32 sum = 0, largest = 0;

    fill_inputs();
    prepare("cooperate", 4096, size, 0);
    finish(SHADER_DONE);
    for (unsigned i = 0; i < 4096; i++) {
        sum += memory.first[i];
        largest = memory.first[i] > largest ? memory.first[i] : largest;
        assert_int_equal(memory.out[2 + i], memory.first[i ^ (size - 1)]);
    }
    assert_int_equal(memory.out[0], sum);
    assert_int_equal(memory.out[1], largest);
}

static void repeats_nothing_when_memory_holds_it_up(void)
{
    refuse_every = 263;
    shares_lds_and_counts_atomically();
    refuse_every = 0;
}

static void covers_a_ragged_grid_once(void)
{
    struct shader_packet *packet = prepare("coordinates", 21, 8, 7);

    packet->grid_size[1] = 7;
    packet->group_size[1] = 3;
    packet->grid_size[2] = 5;
    packet->group_size[2] = 2;
    finish(SHADER_DONE);
    for (unsigned i = 0; i < 1024; i++)
        assert_int_equal(memory.out[i], i < 21 * 7 * 5 ? i % 21 | i / 21 % 7 << 8 | i / 147 << 16 : 0);
}

static void has_so_many_slots_each_with_its_own_id(void)
{
    unsigned slots = target->slots ?: SCRATCH_WAVES;

    prepare("gather", slots, 1, slots);
    finish(SHADER_DONE);
    for (unsigned i = 1; i <= slots; i++)
        for (unsigned j = 1; j < i; j++)
            assert_int_not_equal(memory.out[i], memory.out[j]);
    prepare("gather", slots + 1, 1, slots + 1);
    assert_false(run_slices(20));
    assert_int_equal(memory.out[0], slots);
}

static void lds_limits_how_many_are_resident(void)
{
    prepare("gather", 64, 1, 64)->lds_bytes = 65536;
    assert_false(run_slices(5));
    assert_int_equal(memory.out[0], target->layout == &two_xccs ? 6 : 16);
}

/* Each layout has two XCCs or two engines. */
static void a_workgroup_gets_scratch_only_from_its_xcc_or_engine(void)
{
    unsigned items = (SCRATCH_WAVES / 2 + 1) * (target->layout == &radeon ? 32 : 64);

    if (target->slots)
        return;
    prepare("vector_add", items, items, 0);
    finish(SHADER_BAD_LAUNCH);
}

static void swap_leftovers(u32 secret, unsigned allocated, unsigned used)
{
    memory.first[0] = secret;
    prepare("leftovers", 1, 1, used)->lds_bytes = allocated;
    finish(SHADER_DONE);
}

static void leaves_values_until_they_are_cleaned(void)
{
    swap_leftovers(SECRET, 4096, 4096);
    prepare("trespass", 1, 1, 0);
    finish(SHADER_DONE);
    swap_leftovers(0, 1024, 4096);
    assert_int_equal(memory.out[LEFT_IN_LDS], 0);
    assert_int_equal(memory.out[LEFT_IN_VGPR], SECRET);
    assert_int_equal(memory.out[LEFT_IN_SGPR], SECRET);
    assert_int_equal(memory.out[LEFT_IN_AGPR], SECRET);
    swap_leftovers(SECRET, 4096, 4096);
    assert_int_equal(memory.out[LEFT_IN_LDS], SECRET);
    clean();
    swap_leftovers(0, 4096, 4096);
    for (int i = 0; i < LEFTOVERS; i++)
        assert_int_equal(memory.out[i], 0);
}

static void pauses_and_goes_on_across_a_cleaning(void)
{
    prepare("spin", 1, 1, 0);
    assert_false(run_slices(3));
    u32 count = memory.out[0];
    assert_int_not_equal(count, 0);
    shader_job_preempt(job);
    clean();
    assert_false(run_slices(1));
    assert_in_range(memory.out[0], count + 1, 2 * count);
}

static void waits_for_a_full_engine(void)
{
    bool gfx942 = target->layout->isa == GFX942;
    unsigned room = gfx942 ? 12 : 8, dealt = gfx942 ? 10 : 5;

    if (!target->slots)
        return;
    use_chip(&uneven[target->layout->isa]);
    prepare("gather", room, 1, room)->lds_bytes = gfx942 ? 32768 : 65536;
    assert_false(run_slices(10));
    assert_int_equal(memory.out[0], dealt);
    memory.out[0] = memory.arguments.number;
    finish(SHADER_DONE);
}

static size_t scalars_holding(const struct simd *simd, u32 value, unsigned *last)
{
    size_t count = 0;

    for (unsigned i = 0; i < chip->shape->sgprs; i++)
        if (simd->sgprs[i] == value) {
            count++;
            *last = i;
        }
    return count;
}

static void keeps_vcc_and_trap_temporaries_in_the_file(void)
{
    unsigned last = 0;

    if (!target->slots)
        return;
    /* Two waves on each SIMD. */
    prepare("mark_vcc", target->layout == &radeon ? 256 : 512, 512, 0);
    finish(SHADER_DONE);
    assert_int_equal(scalars_holding(&chip->units[0].simds[0], ~SECRET, &last), 2);
    assert_int_equal(last, target->layout == &radeon ? 128 + VCC : 2 * 96 + TRAP_SGPRS - 2);
}

static void cleans_one_xcc_but_not_under_resident_waves(void)
{
    unsigned last;

    swap_leftovers(SECRET, 4096, 4096);
    for (unsigned xcc = 1; xcc < chip->layout.xccs; xcc++)
        assert_true(shader_chip_clean(chip, xcc));
    assert_int_not_equal(scalars_holding(&chip->units[0].simds[0], SECRET, &last), 0);
    prepare("spin", 1, 1, 0);
    assert_false(run_slices(1));
    u32 count = memory.out[0];
    assert_false(shader_chip_clean(chip, 0));
    assert_memory_equal(chip->units[0].lds + 4092, &(u32){0}, 4);
    assert_false(run_slices(1));
    assert_in_range(memory.out[0], count + 1, 3 * count);
}

static void keeps_to_its_partition_and_touches_no_other_unit(void)
{
    unsigned last_xcc = chip->layout.xccs - 1;

    prepare("vector_add", 1, 1, 0);
    memory.launch.first_xcc = last_xcc;
    memory.launch.xccs = 1;
    finish(SHADER_DONE);
    for (unsigned i = 0; i < chip->layout.xccs * chip->units_per_xcc; i++)
        assert_int_equal(chip->units[i].lds != NULL, i == last_xcc * chip->units_per_xcc);
}

static void preemption_makes_room_for_another_job(void)
{
    unsigned places = chip->layout.xccs * chip->units_per_xcc * chip->shape->compute_units;

    if (!target->slots)
        return;
    prepare("spin", places, 1, 0)->lds_bytes = 65536;
    assert_false(run_slices(3));
    struct job *spinner = job;
    job = NULL;
    prepare("leftovers", 1, 1, 4096)->lds_bytes = 4096;
    assert_false(run_slices(3));
    shader_job_preempt(spinner);
    finish(SHADER_DONE);
    memory.out[0] = 0;
    assert_int_equal(shader_job_run(spinner).outcome, SHADER_RUNNING);
    assert_true(memory.out[0] > 1);
    shader_job_free(spinner);
}

static void fails_with_a_cause(void)
{
    prepare("unknown", 1, 1, 0);
    finish(SHADER_UNKNOWN_INSTRUCTION);
    assert_int_equal(ending.encoding[0], 0xffffffff);
    assert_memory_equal((void *)(uintptr_t)ending.pc, ending.encoding, 4);
    prepare("trap", 1, 1, 0);
    finish(SHADER_TRAP);
    prepare("vector_add", 2048, 2048, 0);
    finish(SHADER_BAD_LAUNCH);
    prepare("vector_add", 1, 1, 0)->lds_bytes = 65540;
    finish(SHADER_BAD_LAUNCH);
}

static void on_every_target(void **state)
{
    for (target = targets; target < targets + COUNT(targets); target++) {
        code_load(target->code, memory.image);
        use_chip(target->layout);
        ((void (*)(void))(*state))();
        use_chip(NULL);
    }
}

#define CASE(function)                                   \
    {                                                    \
#function, on_every_target, NULL, NULL, function \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(adds_vectors),
        CASE(computes_in_lanes_as_the_host_does),
        CASE(computes_in_scalars_as_the_host_does),
        CASE(shares_lds_and_counts_atomically),
        CASE(repeats_nothing_when_memory_holds_it_up),
        CASE(covers_a_ragged_grid_once),
        CASE(has_so_many_slots_each_with_its_own_id),
        CASE(lds_limits_how_many_are_resident),
        CASE(a_workgroup_gets_scratch_only_from_its_xcc_or_engine),
        CASE(leaves_values_until_they_are_cleaned),
        CASE(pauses_and_goes_on_across_a_cleaning),
        CASE(waits_for_a_full_engine),
        CASE(keeps_vcc_and_trap_temporaries_in_the_file),
        CASE(cleans_one_xcc_but_not_under_resident_waves),
        CASE(keeps_to_its_partition_and_touches_no_other_unit),
        CASE(preemption_makes_room_for_another_job),
        CASE(fails_with_a_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
