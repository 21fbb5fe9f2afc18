/* The vector ALU's encodings. DPP and the packed 16-bit instructions are unknown. */
#include "vector.h"

#define SDWA 249
#define VOP2_BASE 0x100
#define DUAL_BITOP2 18
#define BITOP3 0x234
#define ZERO 128
#define HIGH_HALVES 128

static bool decode(const struct wave *wave, struct instruction *instruction, unsigned opcode, unsigned target,
                   unsigned first, unsigned second)
{
    *instruction = (struct instruction){.sources = {scalar_name(wave, first), scalar_name(wave, second), VCC},
                                        .target = VGPR + target,
                                        .mask_target = VCC,
                                        .parts = {WHOLE, WHOLE, WHOLE},
                                        .target_part = WHOLE};
    instruction->operation = vector_find(wave->job->generation, opcode, &instruction->writes_exec);
    return instruction->operation;
}

static bool can_clamp(const struct operation *operation)
{
    return operation->special || operation->result == F32 || operation->result == F64 ||
           (operation->traits & (CLAMPS_HIGH | CLAMPS_LOW | CLAMPS_SIGNED));
}

/* Adds the operands that no field names. Returns false if one cannot be read. */
static bool complete(const struct wave *wave, struct instruction *instruction)
{
    unsigned traits = instruction->operation->traits, *sources = instruction->sources;

    if (traits & ACCUMULATES)
        sources[2] = instruction->target;
    if (traits & LITERAL_B)
        sources[2] = sources[1];
    if (traits & (LITERAL_B | LITERAL_C))
        sources[traits & LITERAL_B ? 1 : 2] = LITERAL;
    for (int i = 0; i < 3; i++) {
        if (!operand_exists(sources[i]))
            return false;
        if ((wave->indexed_operands >> i & 1) && sources[i] >= VGPR)
            sources[i] += field(wave->special[M0], 0, 8);
    }
    if (wave->indexed_operands & 8)
        instruction->target += field(wave->special[M0], 0, 8);
    return !instruction->clamp || can_clamp(instruction->operation);
}

static bool has_literal(const struct instruction *instruction)
{
    const unsigned *sources = instruction->sources;

    return sources[0] == LITERAL || sources[1] == LITERAL || sources[2] == LITERAL;
}

static enum step run(struct wave *wave, struct instruction *instruction)
{
    static _Thread_local struct lanes lanes;

    if (!complete(wave, instruction))
        return STEP_UNKNOWN;
    if (has_literal(instruction) && !wave_fetch_literal(wave))
        return STEP_HELD;
    if (instruction->operation->special)
        return instruction->operation->special(wave, instruction);
    vector_compute(wave, instruction, &lanes);
    vector_commit(wave, instruction, &lanes);
    return STEP_NEXT;
}

static void decode_sdwa(struct instruction *instruction, uint32_t word, unsigned source_count)
{
    instruction->sources[0] = VGPR + field(word, 0, 8);
    for (unsigned i = 0; i < source_count; i++) {
        uint32_t byte = field(word, 16 + 8 * i, 8);

        instruction->parts[i] = field(byte, 0, 3);
        instruction->sign_extended |= field(byte, 3, 1) << i;
        instruction->negated |= field(byte, 4, 1) << i;
        instruction->absolute |= field(byte, 5, 1) << i;
        instruction->sources[i] -= field(byte, 7, 1) * VGPR;
    }
    if (instruction->operation->result == BIT) {
        instruction->mask_target = field(word, 15, 1) ? field(word, 8, 7) : VCC;
        return;
    }
    instruction->target_part = field(word, 8, 3);
    instruction->rest_of_target = field(word, 11, 2);
    instruction->clamp = field(word, 13, 1);
    instruction->output_scale = field(word, 14, 2);
}

/* From gfx11 on, the top bit of a 16-bit operand's register number chooses the register's half. */
static void decode_halves(struct instruction *instruction, unsigned source_count)
{
    for (unsigned i = 0; i <= source_count; i++) {
        bool is_target = i == source_count;
        enum type type = is_target ? instruction->operation->result : instruction->operation->sources[i];
        unsigned *name = is_target ? &instruction->target : &instruction->sources[i];

        if ((type == U16 || type == I16) && *name >= VGPR + HIGH_HALVES) {
            *name -= HIGH_HALVES;
            instruction->high_halves |= is_target ? 8 : 1U << i;
        }
    }
}

static enum step run_short(struct wave *wave, unsigned opcode, unsigned source_count)
{
    uint32_t word = wave->words[0];
    struct instruction instruction;

    if (!decode(wave, &instruction, opcode, field(word, 17, 8), field(word, 0, 9), VGPR + field(word, 9, 8)))
        return STEP_UNKNOWN;
    if (instruction.sources[0] == SDWA && wave->job->generation == GFX9) {
        if (!wave_fetch_literal(wave))
            return STEP_HELD;
        decode_sdwa(&instruction, wave->literal, source_count);
    }
    if (wave->job->generation == GFX11)
        decode_halves(&instruction, source_count);
    return run(wave, &instruction);
}

static unsigned vop1_base(const struct wave *wave)
{
    return wave->job->generation == GFX9 ? 0x140 : 0x180;
}

enum step run_vop1(struct wave *wave)
{
    unsigned opcode = field(wave->words[0], 9, 8);

    return opcode < 0x80 ? run_short(wave, vop1_base(wave) + opcode, 1) : STEP_UNKNOWN;
}

enum step run_vop2(struct wave *wave)
{
    return run_short(wave, VOP2_BASE + field(wave->words[0], 25, 6), 2);
}

enum step run_vopc(struct wave *wave)
{
    return run_short(wave, field(wave->words[0], 17, 8), 2);
}

enum step run_vop3(struct wave *wave)
{
    uint32_t first = wave->words[0], second = wave->words[1];
    struct instruction instruction;

    if (!decode(wave, &instruction, field(first, 16, 10), field(first, 0, 8), field(second, 0, 9), field(second, 9, 9)))
        return STEP_UNKNOWN;
    instruction.sources[2] = scalar_name(wave, field(second, 18, 9));
    instruction.clamp = field(first, 15, 1);
    instruction.output_scale = field(second, 27, 2);
    instruction.negated = field(second, 29, 3);
    if (instruction.operation->traits & CARRIES) {
        instruction.mask_target = scalar_name(wave, field(first, 8, 7));
    } else {
        instruction.mask_target = scalar_name(wave, field(first, 0, 8));
        instruction.absolute = field(first, 8, 3);
        instruction.high_halves = field(first, 11, 4);
    }
    if (instruction.operation->traits & TABLE) {
        instruction.table = instruction.output_scale << 6 | instruction.absolute << 3 | instruction.negated;
        instruction.output_scale = instruction.absolute = instruction.negated = 0;
    }
    return run(wave, &instruction);
}

static bool decode_half(const struct wave *wave, struct instruction *half, unsigned opcode, unsigned target,
                        unsigned first, unsigned second)
{
    /* Each stands for an ordinary instruction. */
    static const uint16_t opcodes[64] = {0x12b, 0x12d, 0x12c, 0x108, 0x103,        0x104, 0x105, 0x107,
                                         0x181, 0x101, 0x110, 0x10f, [16] = 0x125, 0x118, 0x11b};

    return opcodes[opcode] && decode(wave, half, opcodes[opcode], target, first, VGPR + second) && complete(wave, half);
}

/* Two instructions in one. Both read before either writes. */
static enum step run_halves(struct wave *wave, const struct instruction halves[2])
{
    static _Thread_local struct lanes lanes[2];

    if (wave->job->kernel.lanes != 32)
        return STEP_UNKNOWN;
    if ((has_literal(&halves[0]) || has_literal(&halves[1])) && !wave_fetch_literal(wave))
        return STEP_HELD;
    for (int i = 0; i < 2; i++)
        vector_compute(wave, &halves[i], &lanes[i]);
    for (int i = 0; i < 2; i++)
        vector_commit(wave, &halves[i], &lanes[i]);
    return STEP_NEXT;
}

enum step run_vopd(struct wave *wave)
{
    uint32_t first = wave->words[0], second = wave->words[1], target = field(second, 24, 8);
    struct instruction halves[2];

    if (!decode_half(wave, &halves[0], field(first, 22, 4), target, field(first, 0, 9), field(first, 9, 8)) ||
        !decode_half(wave, &halves[1], field(first, 17, 5), field(second, 17, 7) << 1 | !(target & 1),
                     field(second, 0, 9), field(second, 9, 8)))
        return STEP_UNKNOWN;
    return run_halves(wave, halves);
}

/* gfx1250's longer form. Only halves with two plain sources are known. */
enum step run_vopd3(struct wave *wave)
{
    uint32_t first = wave->words[0], second = wave->words[1], third = wave->words[2];
    struct instruction halves[2];

    if (wave->job->isa != GFX1250 || field(second, 9, 6) || field(second, 24, 8) ||
        !decode_half(wave, &halves[0], field(first, 18, 6), field(third, 0, 8), field(first, 0, 9),
                     field(second, 16, 8)))
        return STEP_UNKNOWN;
    if (field(first, 12, 6) == DUAL_BITOP2) {
        decode(wave, &halves[1], BITOP3, field(third, 24, 8), field(second, 0, 9), VGPR + field(third, 8, 8));
        halves[1].sources[2] = ZERO;
        halves[1].table = field(third, 16, 8);
    } else if (field(third, 16, 8) || !decode_half(wave, &halves[1], field(first, 12, 6), field(third, 24, 8),
                                                   field(second, 0, 9), field(third, 8, 8))) {
        return STEP_UNKNOWN;
    }
    return run_halves(wave, halves);
}
