/* The encodings of memory instructions, and their addresses. memory.def lists the instructions. */
#include "access.h"
#include "arithmetic.h"

#define NO_BASE 0x7f

enum format {
    SMEM = 0x000,
    DS = 0x100,
    FLAT = 0x200,
    MUBUF = 0x300,
    OPCODES = 0x400,
};

enum segment {
    SEGMENT_FLAT,
    SEGMENT_SCRATCH,
    SEGMENT_GLOBAL,
};

static const struct operation operations[] = {
#define OP(name, gfx942, gfx1100, action, bytes, details) {#name, {gfx942, gfx1100}, action, bytes, details},
#include "memory.def"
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

static uint64_t smem_offset(const struct wave *wave)
{
    uint32_t first = wave->words[0], second = wave->words[1];
    uint64_t added = scalar_read(wave, scalar_name(wave, field(second, 25, 7)), U32);
    bool has_register = field(first, 14, 1), has_constant = field(first, 17, 1);

    if (wave->job->generation != GFX9)
        return sign_extend(second, wave->job->generation == GFX12 ? 24 : 21) + added;
    if (has_constant)
        return sign_extend(second, 21) + (has_register ? added : 0);
    return has_register ? added : scalar_read(wave, field(second, 0, 7), U32);
}

enum step run_smem(struct wave *wave)
{
    uint32_t first = wave->words[0], words[16] = {(uint32_t)shader_clock(wave), shader_clock(wave) >> 32};
    unsigned opcode = wave->job->generation == GFX12 ? field(first, 13, 6) : field(first, 18, 8);
    const struct operation *operation = by_opcode[wave->job->generation][SMEM + opcode];

    if (!operation)
        return STEP_UNKNOWN;
    uint64_t address = scalar_read(wave, 2 * field(first, 0, 6), U64) + smem_offset(wave);
    if (operation->action == LOAD && !transfer(wave->job, SHADER_READ, address & ~3ULL, words, operation->bytes))
        return STEP_HELD;
    for (unsigned i = 0; i < operation->bytes / 4; i++)
        scalar_write(wave, scalar_name(wave, field(first, 6, 7) + i), U32, words[i]);
    return STEP_NEXT;
}

/* Only cache control is known. */
enum step run_mubuf(struct wave *wave)
{
    enum generation generation = wave->job->generation;

    return by_opcode[generation][MUBUF + field(wave->words[0], 18, generation == GFX9 ? 7 : 8)] ? STEP_NEXT
                                                                                                : STEP_UNKNOWN;
}

static void find_flat_addresses(const struct wave *wave, enum segment segment, uint64_t *addresses)
{
    uint32_t first = wave->words[0], second = wave->words[1];
    unsigned base_name = scalar_name(wave, field(second, 16, 7)), name = VGPR + field(second, 0, 8);
    bool has_base = segment != SEGMENT_FLAT && base_name != NO_BASE && base_name != NOWHERE;
    bool scratch_has_vector = wave->job->generation == GFX9 ? field(first, 13, 1) : field(second, 23, 1);
    unsigned width = wave->job->generation == GFX10 ? 12 : 13;
    uint64_t base = segment == SEGMENT_FLAT ? field(first, 0, width - 1) : sign_extend(first, width);
    const uint32_t *low = vector_source(wave, name), *high = vector_source(wave, name + 1);

    if (has_base)
        base += scalar_read(wave, base_name, segment == SEGMENT_SCRATCH ? U32 : U64);
    FOR_EACH_LANE(lane, active_lanes(wave))
        if (segment == SEGMENT_SCRATCH)
            addresses[lane] =
                (uint64_t)SCRATCH_APERTURE << 32 | (uint32_t)(base + (scratch_has_vector ? low[lane] : 0));
        else
            addresses[lane] = base + low[lane] + (has_base ? 0 : (uint64_t)high[lane] << 32);
}

enum step run_flat(struct wave *wave)
{
    struct access access;
    uint32_t first = wave->words[0], second = wave->words[1];
    bool gfx9 = wave->job->generation == GFX9, gfx11 = wave->job->generation == GFX11;
    unsigned file = gfx9 && field(second, 23, 1) ? AGPR : VGPR, segment = field(first, gfx11 ? 16 : 14, 2);

    access.operation = by_opcode[wave->job->generation][FLAT + field(first, 18, 7)];
    if (!access.operation || segment > SEGMENT_GLOBAL)
        return STEP_UNKNOWN;
    access.data = file + field(second, 8, 8);
    access.comparand = access.data + access.operation->bytes / 4;
    access.target = file + field(second, 24, 8);
    access.returns = field(first, gfx11 ? 14 : 16, 1);
    find_flat_addresses(wave, segment, access.addresses);
    return access_run(wave, &access);
}

/* gfx12's, without atomics and without gfx1250's scaled offset. */
enum step run_global(struct wave *wave)
{
    struct access access;
    uint32_t first = wave->words[0], second = wave->words[1], third = wave->words[2];
    unsigned base_name = scalar_name(wave, field(first, 0, 7)), name = VGPR + field(third, 0, 8);
    uint64_t base = sign_extend(third >> 8, 24) + scalar_read(wave, base_name, U64);
    const uint32_t *low = vector_source(wave, name), *high = vector_source(wave, name + 1);

    access.operation = by_opcode[GFX12][FLAT + field(first, 14, 8)];
    if (!access.operation || field(second, 16, 1))
        return STEP_UNKNOWN;
    if (access.operation->action == NOTHING)
        return STEP_NEXT;
    access.data = access.comparand = VGPR + field(second, 23, 8);
    access.target = VGPR + field(second, 0, 8);
    access.returns = false;
    FOR_EACH_LANE(lane, active_lanes(wave))
        access.addresses[lane] = base + low[lane] + (base_name == NOWHERE ? (uint64_t)high[lane] << 32 : 0);
    return access_run(wave, &access);
}

static void find_lds_addresses(const struct wave *wave, uint32_t offset, uint64_t *addresses)
{
    const uint32_t *bases = vector_source(wave, VGPR + field(wave->words[1], 0, 8));

    FOR_EACH_LANE(lane, active_lanes(wave))
        addresses[lane] = (uint64_t)LDS_APERTURE << 32 | (bases[lane] + offset);
}

/* Both addresses are found first, because the first load may overwrite their register. */
static enum step run_ds_twice(struct wave *wave, struct access *access)
{
    struct access second;
    unsigned stride = access->operation->bytes * (access->operation->details & STRIDE_64 ? 64 : 1);

    second.operation = access->operation;
    second.data = access->comparand;
    second.target = access->target + access->operation->bytes / 4;
    find_lds_addresses(wave, field(wave->words[0], 0, 8) * stride, access->addresses);
    find_lds_addresses(wave, field(wave->words[0], 8, 8) * stride, second.addresses);
    access_run(wave, access);
    return access_run(wave, &second);
}

enum step run_ds(struct wave *wave)
{
    struct access access;
    uint32_t first = wave->words[0], second = wave->words[1];
    bool gfx9 = wave->job->generation == GFX9, global_data_share = field(first, gfx9 ? 16 : 17, 1);
    unsigned file = gfx9 && field(first, 25, 1) ? AGPR : VGPR;

    access.operation = by_opcode[wave->job->generation][DS + field(first, gfx9 ? 17 : 18, 8)];
    if (!access.operation || global_data_share)
        return STEP_UNKNOWN;
    bool comparand_first = gfx9 && access.operation->action == COMPARE_SWAP;
    access.data = file + field(second, comparand_first ? 16 : 8, 8);
    access.comparand = file + field(second, comparand_first ? 8 : 16, 8);
    access.target = file + field(second, 24, 8);
    access.returns = access.operation->details & RETURNS;
    if (access.operation->details & TWICE)
        return run_ds_twice(wave, &access);
    find_lds_addresses(wave, field(first, 0, 16), access.addresses);
    return access_run(wave, &access);
}
