/* Scalar arithmetic and control flow. scalar.def lists the instructions. */
#include <stdlib.h>

#include "arithmetic.h"

#define REGISTER_MODE 1
#define REGISTER_MEMORY_BASES 15
#define REGISTER_CYCLES 29
#define MESSAGE_FREE_VGPRS 3
#define MESSAGE_GET_REALTIME 131
#define MESSAGE_GET_ENGINE 135
#define WORKGROUP_BARRIER (-1)

enum format {
    SOP2 = 0x000,
    SOPK = 0x100,
    SOP1 = 0x200,
    SOPC = 0x300,
    SOPP = 0x400,
    OPCODES = 0x500,
};

enum effect {
    OWN,
    NONZERO,
};

struct operation {
    const char *name;
    uint16_t opcodes[MAIN_ISAS];
    enum type result, sources[2];
    enum effect effect;
    uint64_t (*run)(struct wave *wave, const uint64_t *in, enum step *step);
};

static uint32_t signed_result(struct wave *wave, int64_t exact)
{
    wave->scc = exact != (int32_t)exact;
    return (uint32_t)exact;
}

static uint32_t unsigned_result(struct wave *wave, uint64_t exact)
{
    wave->scc = exact >> 32;
    return (uint32_t)exact;
}

/* Returns the address to come back to. */
static uint64_t jump(struct wave *wave, uint64_t target)
{
    uint64_t following = wave->next_pc;

    wave->next_pc = target;
    return following;
}

static uint64_t branch(struct wave *wave, int64_t words, bool taken)
{
    return taken ? jump(wave, wave->next_pc + 4 * words) : 0;
}

static uint64_t swap_exec(struct wave *wave, enum type type, uint64_t mask)
{
    uint64_t old = scalar_read(wave, EXEC, type);

    scalar_write(wave, EXEC, type, mask);
    wave->scc = scalar_read(wave, EXEC, type);
    return old;
}

static unsigned relative(const struct wave *wave, unsigned name)
{
    return wave->special[M0] < M0 && name + wave->special[M0] < M0 ? name + wave->special[M0] : NOWHERE;
}

static uint32_t start_indexing(struct wave *wave, uint32_t index, uint32_t operands)
{
    wave->special[M0] = (wave->special[M0] & ~0xf0ffU) | operands << 12 | (index & 0xff);
    return wave->indexed_operands = operands;
}

static uint32_t get_register(const struct wave *wave, uint32_t request, enum step *step)
{
    unsigned id = field(request, 0, 6);
    uint32_t value = 0;

    if (id == REGISTER_MODE)
        value = wave->mode;
    else if (id == REGISTER_MEMORY_BASES)
        value = LDS_APERTURE | SCRATCH_APERTURE >> 16;
    else if (id == REGISTER_CYCLES && wave->job->generation == GFX11)
        value = shader_clock(wave) & 0xfffff;
    else if (!chip_register(wave, id, &value))
        *step = STEP_UNKNOWN;
    return field(value, field(request, 6, 5), field(request, 11, 5) + 1);
}

static enum step set_register(struct wave *wave, uint32_t request, uint32_t value)
{
    uint32_t low = field(request, 6, 5), mask = all_lanes(field(request, 11, 5) + 1) << low;

    if (field(request, 0, 6) != REGISTER_MODE)
        return STEP_UNKNOWN;
    wave->mode = (wave->mode & ~mask) | (value << low & mask);
    return STEP_NEXT;
}

static uint64_t ask(const struct wave *wave, enum step *step)
{
    const struct unit *unit = wave->group->unit;
    unsigned message = field(wave->words[0], 0, 8);

    if (message == MESSAGE_GET_ENGINE && wave->job->isa == GFX1250)
        return unit->engine | (unit->xcc - wave->job->order.first_xcc) << 16;
    if (message != MESSAGE_GET_REALTIME)
        *step = STEP_UNKNOWN;
    return shader_clock(wave);
}

#define OP(name, gfx942, gfx1100, D, A, B, effect, expression)                   \
    static uint64_t name(struct wave *wave, const uint64_t *in, enum step *step) \
    {                                                                            \
        type_##A a = to_##A(in[0]);                                              \
        type_##B b = to_##B(in[1]);                                              \
        type_##D d = to_##D(in[2]);                                              \
        (void)a, (void)b, (void)d, (void)wave, (void)step;                       \
        return from_##D(expression);                                             \
    }
#include "scalar.def"
#undef OP

static const struct operation operations[] = {
#define OP(name, gfx942, gfx1100, D, A, B, effect, expression) {#name, {gfx942, gfx1100}, D, {A, B}, effect, name},
#include "scalar.def" /* NOLINT(readability-duplicate-include) */
};

static const struct operation *by_opcode[GENERATIONS][OPCODES];

__attribute__((constructor)) static void index_operations(void)
{
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++)
        for (enum generation generation = 0; generation < GENERATIONS; generation++) {
            unsigned opcode = opcode_in(generation, each->name, each->opcodes);

            if (opcode != NONE)
                by_opcode[generation][opcode] = each;
        }
}

#define CONSTANT VGPR /* as a source: the instruction's low 16 bits */

static enum step run(struct wave *wave, unsigned opcode, unsigned first, unsigned second)
{
    const struct operation *operation = by_opcode[wave->job->generation][opcode];
    const unsigned names[2] = {scalar_name(wave, first), scalar_name(wave, second)};
    unsigned target = scalar_name(wave, field(wave->words[0], 16, 7));
    enum step step = STEP_NEXT;
    uint64_t in[3] = {0};

    if (!operation)
        return STEP_UNKNOWN;
    if ((first == LITERAL || second == LITERAL) && !wave_fetch_literal(wave))
        return STEP_HELD;
    for (int i = 0; i < 2; i++) {
        if (operation->sources[i] == NO)
            continue;
        if (!operand_exists(names[i]))
            return STEP_UNKNOWN;
        in[i] = names[i] == CONSTANT ? wave->words[0] : scalar_read(wave, names[i], operation->sources[i]);
    }
    if (operation->result != NO)
        in[2] = scalar_read(wave, target, operation->result);

    uint64_t result = operation->run(wave, in, &step);
    if (operation->effect == NONZERO)
        wave->scc = result;
    if (operation->result != NO)
        scalar_write(wave, target, operation->result, result);
    return step;
}

enum step run_sop1(struct wave *wave)
{
    return run(wave, SOP1 + field(wave->words[0], 8, 8), field(wave->words[0], 0, 8), 0);
}

enum step run_sop2(struct wave *wave)
{
    return run(wave, SOP2 + field(wave->words[0], 23, 7), field(wave->words[0], 0, 8), field(wave->words[0], 8, 8));
}

enum step run_sopc(struct wave *wave)
{
    return run(wave, SOPC + field(wave->words[0], 16, 7), field(wave->words[0], 0, 8), field(wave->words[0], 8, 8));
}

enum step run_sopk(struct wave *wave)
{
    return run(wave, SOPK + field(wave->words[0], 23, 5), field(wave->words[0], 16, 7), CONSTANT);
}

enum step run_sopp(struct wave *wave)
{
    return run(wave, SOPP + field(wave->words[0], 16, 7), CONSTANT, 0);
}
