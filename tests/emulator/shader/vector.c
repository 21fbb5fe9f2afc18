/* Running a decoded vector instruction on all lanes. vector.def lists the instructions. */
#include "vector.h"
#include "arithmetic.h"

#define CARRY(exact) (carry = (exact) >> 32, (exact))
#define OVERFLOW(exact) (carry = (exact) != (int32_t)(exact), (exact))

enum rest_of_target {
    REST_ZERO,
    REST_SIGN,
    REST_KEPT,
};

static uint32_t look_up_bits(unsigned table, uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t result = 0;

    for (unsigned row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

#define SPECIAL(name, gfx942, gfx1100, function)
#define OP(name, gfx942, gfx1100, D, A, B, C, traits, expression) \
    static void name(struct lanes *lanes)                         \
    {                                                             \
        for (unsigned lane = 0; lane < lanes->count; lane++) {    \
            type_##A a = to_##A(lanes->in[0][lane]);              \
            type_##B b = to_##B(lanes->in[1][lane]);              \
            type_##C c = to_##C(lanes->in[2][lane]);              \
            bool carry = false;                                   \
            (void)a, (void)b, (void)c;                            \
            lanes->out[lane] = from_##D(expression);              \
            lanes->carries |= (uint64_t)carry << lane;            \
        }                                                         \
    }
#include "vector.def"
#undef OP
#undef SPECIAL

static const struct operation operations[] = {
#define SPECIAL(name, gfx942, gfx1100, function) {#name, {gfx942, gfx1100}, .special = (function)},
#define OP(name, gfx942, gfx1100, D, A, B, C, traits, expression) \
    {#name, {gfx942, gfx1100}, D, {A, B, C}, traits, name, NULL},
#include "vector.def" /* NOLINT(readability-duplicate-include) */
};

static const struct operation *by_opcode[GENERATIONS][VECTOR_OPCODES];
static bool is_cmpx[GENERATIONS][VECTOR_OPCODES];

static unsigned cmpx_opcode(enum generation generation, unsigned opcode)
{
    return opcode + (generation == GFX11 || generation == GFX12 ? 0x80
                     : generation == GFX9 && opcode < 0x20      ? 1
                                                                : 0x10);
}

__attribute__((constructor)) static void index_operations(void)
{
    for (const struct operation *each = operations; each < operations + COUNT(operations); each++)
        for (enum generation generation = 0; generation < GENERATIONS; generation++) {
            unsigned opcode = opcode_in(generation, each->name, each->opcodes);

            if (opcode == NONE)
                continue;
            by_opcode[generation][opcode] = each;
            if (each->result != BIT)
                continue;
            by_opcode[generation][cmpx_opcode(generation, opcode)] = each;
            is_cmpx[generation][cmpx_opcode(generation, opcode)] = true;
        }
}

const struct operation *vector_find(enum generation generation, unsigned opcode, bool *writes_exec)
{
    *writes_exec = is_cmpx[generation][opcode];
    return by_opcode[generation][opcode];
}

static void load(const struct wave *wave, unsigned name, enum type type, unsigned count, uint64_t *values)
{
    if (name < VGPR) {
        uint64_t value = scalar_read(wave, name, type);

        for (unsigned lane = 0; lane < count; lane++)
            values[lane] = type == BIT ? value >> lane & 1 : value;
    } else if (is_wide(type)) {
        const uint32_t *low = vector_source(wave, name), *high = vector_source(wave, name + 1);

        for (unsigned lane = 0; lane < count; lane++)
            values[lane] = (uint64_t)high[lane] << 32 | low[lane];
    } else {
        const uint32_t *low = vector_source(wave, name);

        for (unsigned lane = 0; lane < count; lane++)
            values[lane] = low[lane];
    }
}

/* SDWA's parts are the four bytes, then the two halves. */
static struct range part_bits(unsigned part)
{
    return part < 4 ? (struct range){8 * part, 8} : (struct range){16 * (part - 4), 16};
}

static void modify_source(const struct instruction *instruction, unsigned index, struct lanes *lanes)
{
    enum type type = instruction->operation->sources[index];
    unsigned part = instruction->high_halves >> index & 1 ? 5 : instruction->parts[index];
    uint64_t sign = 1ULL << (is_wide(type) ? 63 : type <= I16 ? 15 : 31), *values = lanes->in[index];
    uint64_t cleared = instruction->absolute >> index & 1 ? sign : 0;
    uint64_t flipped = instruction->negated >> index & 1 ? sign : 0;
    struct range bits = part_bits(part);

    for (unsigned lane = 0; part < WHOLE && lane < lanes->count; lane++)
        values[lane] = instruction->sign_extended >> index & 1
                           ? (uint32_t)extract_signed((int64_t)values[lane], bits.first, bits.count)
                           : extract(values[lane], bits.first, bits.count);
    for (unsigned lane = 0; (cleared || flipped) && lane < lanes->count; lane++)
        values[lane] = (values[lane] & ~cleared) ^ flipped;
}

static uint64_t modify_result(const struct instruction *instruction, uint64_t bits, bool carry)
{
    static const double scales[] = {1, 2, 4, 0.5};
    const struct operation *operation = instruction->operation;

    if (operation->result == F32 || operation->result == F64) {
        double value = (operation->result == F32 ? to_F32(bits) : to_F64(bits)) * scales[instruction->output_scale];

        if (instruction->clamp)
            value = fmin(fmax(value, 0), 1);
        return operation->result == F32 ? from_F32((float)value) : from_F64(value);
    }
    if (!instruction->clamp || !carry)
        return bits;
    if (operation->traits & CLAMPS_SIGNED)
        return to_I32(bits) < 0 ? INT32_MAX : 1U << 31;
    return operation->traits & CLAMPS_HIGH ? all_lanes(operation->result == U16 ? 16 : 32) : 0;
}

void vector_compute(const struct wave *wave, const struct instruction *instruction, struct lanes *lanes)
{
    const struct operation *operation = instruction->operation;
    uint64_t active = active_lanes(wave);

    lanes->count = active ? 64 - __builtin_clzll(active) : 0;
    lanes->carries = 0;
    lanes->table = instruction->table;
    for (unsigned i = 0; i < 3 && operation->sources[i] != NO; i++) {
        load(wave, instruction->sources[i], operation->sources[i], lanes->count, lanes->in[i]);
        modify_source(instruction, i, lanes);
    }
    operation->compute(lanes);
    for (unsigned lane = 0; (instruction->clamp || instruction->output_scale) && lane < lanes->count; lane++)
        lanes->out[lane] = modify_result(instruction, lanes->out[lane], lanes->carries >> lane & 1);
}

/* From gfx10 on a v_cmpx writes nothing but EXEC. */
static void commit_comparison(struct wave *wave, const struct instruction *instruction, const struct lanes *lanes)
{
    uint64_t mask = 0;

    for (unsigned lane = 0; lane < lanes->count; lane++)
        mask |= lanes->out[lane] << lane;
    mask &= active_lanes(wave);
    if (!instruction->writes_exec || wave->job->generation == GFX9)
        scalar_write(wave, instruction->mask_target, BIT, mask);
    if (instruction->writes_exec)
        scalar_write(wave, EXEC, BIT, mask);
}

static uint32_t merge_part(uint32_t old, uint64_t value, unsigned part, enum rest_of_target rest)
{
    struct range bits = part_bits(part);
    uint32_t mask = all_lanes(bits.count) << bits.first;

    if (rest == REST_SIGN)
        return (uint64_t)sign_extend(value, bits.count) << bits.first;
    return (value << bits.first & mask) | (rest == REST_KEPT ? old & ~mask : 0);
}

void vector_commit(struct wave *wave, const struct instruction *instruction, struct lanes *lanes)
{
    enum type type = instruction->operation->result;
    uint64_t active = active_lanes(wave);
    unsigned part = instruction->target_part, rest = instruction->rest_of_target;
    bool high_half = instruction->high_halves & 8;

    if (type == BIT) {
        commit_comparison(wave, instruction, lanes);
        return;
    }
    /* A 16-bit result clears the other half on gfx9, and later keeps it. */
    if (type <= I16 && (high_half || wave->job->generation != GFX9)) {
        part = 4 + high_half;
        rest = REST_KEPT;
    }
    uint32_t *low = vector_target(wave, instruction->target);
    /* The usual case has a loop of its own, which the compiler vectorises. */
    if (part == WHOLE && active == all_lanes(lanes->count))
        for (size_t lane = 0, count = lanes->count; lane < count; lane++)
            low[lane] = lanes->out[lane];
    else
        FOR_EACH_LANE(lane, active)
            low[lane] = part < WHOLE ? merge_part(low[lane], lanes->out[lane], part, rest) : lanes->out[lane];
    if (is_wide(type)) {
        uint32_t *high = vector_target(wave, instruction->target + 1);

        FOR_EACH_LANE(lane, active)
            high[lane] = lanes->out[lane] >> 32;
    }
    if (instruction->operation->traits & CARRIES)
        scalar_write(wave, instruction->mask_target, BIT, lanes->carries & active);
}
