/* Fetching instructions, telling their encodings apart, and a wave's view of its registers. */
#include <string.h>

#include "arithmetic.h"
#include "shader.h"

enum constant {
    ZERO = 128,
    SIXTY_FOUR = 192,
    MINUS_SIXTEEN = 208,
    SHARED_BASE = 235,
    PRIVATE_BASE = 237,
    PRIVATE_LIMIT = 238,
    FIRST_FLOAT = 240,
    LAST_FLOAT = 248,
    VCC_IS_ZERO = 251,
    EXEC_IS_ZERO = 252,
    SCC = 253,
};

#define ABSENT 0x3ff

/* By the first bits of the first word. The first row that fits counts. */
static const struct encoding {
    unsigned width, prefix[GENERATIONS], words;
    enum step (*run)(struct wave *wave);
} encodings[] = {
    {7, {0x3f, 0x3f, 0x3f, 0x3f}, 1, run_vop1},
    {7, {0x3e, 0x3e, 0x3e, 0x3e}, 1, run_vopc},
    {1, {0, 0, 0, 0}, 1, run_vop2},
    {9, {0x17f, 0x17f, 0x17f, 0x17f}, 1, run_sopp},
    {9, {0x17e, 0x17e, 0x17e, 0x17e}, 1, run_sopc},
    {9, {0x17d, 0x17d, 0x17d, 0x17d}, 1, run_sop1},
    {4, {0xb, 0xb, 0xb, 0xb}, 1, run_sopk},
    {2, {0x2, 0x2, 0x2, 0x2}, 1, run_sop2},
    {6, {0x34, 0x35, 0x35, 0x35}, 2, run_vop3},
    {6, {ABSENT, 0x32, ABSENT, 0x32}, 2, run_vopd},
    {8, {ABSENT, ABSENT, ABSENT, 0xcf}, 3, run_vopd3},
    {6, {0x30, 0x3d, 0x3d, 0x3d}, 2, run_smem},
    {6, {0x36, 0x36, 0x36, 0x36}, 2, run_ds},
    {6, {0x37, 0x37, 0x37, ABSENT}, 2, run_flat},
    {8, {ABSENT, ABSENT, ABSENT, 0xee}, 3, run_global},
    {6, {0x38, 0x38, ABSENT, ABSENT}, 2, run_mubuf},
};

/* The cache lasts for one dispatch. */
static bool fetch(struct wave *wave, uint32_t *word)
{
    struct job *job = wave->job;
    uint64_t number = wave->next_pc / CODE_LINE_BYTES;
    typeof(job->code[0]) *line = &job->code[number % CODE_LINES];

    if (line->tag != number + 1) {
        if (!transfer(job, SHADER_FETCH, number * CODE_LINE_BYTES, line->words, CODE_LINE_BYTES))
            return false;
        line->tag = number + 1;
    }
    *word = line->words[wave->next_pc % CODE_LINE_BYTES / 4];
    wave->next_pc += 4;
    return true;
}

/* The word that follows an instruction. Its operands share it. */
bool wave_fetch_literal(struct wave *wave)
{
    if (!fetch(wave, &wave->literal))
        return false;
    if (wave->next_pc == wave->pc + 8)
        wave->words[1] = wave->literal;
    return true;
}

enum step wave_step(struct wave *wave)
{
    wave->next_pc = wave->pc;
    wave->words[1] = 0;
    if (!fetch(wave, &wave->words[0]))
        return STEP_HELD;
    for (const struct encoding *encoding = encodings; encoding < encodings + COUNT(encodings); encoding++) {
        if (wave->words[0] >> (32 - encoding->width) != encoding->prefix[wave->job->generation])
            continue;
        for (unsigned i = 1; i < encoding->words; i++)
            if (!fetch(wave, &wave->words[i]))
                return STEP_HELD;
        enum step step = encoding->run(wave);
        if (step == STEP_NEXT || step == STEP_YIELD)
            wave->pc = wave->next_pc;
        return step;
    }
    return STEP_UNKNOWN;
}

unsigned scalar_name(const struct wave *wave, unsigned encoded)
{
    bool swapped = wave->job->generation == GFX11 || wave->job->generation == GFX12;

    return swapped && (encoded == M0 || encoded == NOWHERE) ? encoded ^ 1 : encoded;
}

bool operand_exists(unsigned name)
{
    return name <= MINUS_SIXTEEN || (name >= SHARED_BASE && name <= PRIVATE_LIMIT) ||
           (name >= FIRST_FLOAT && name <= LAST_FLOAT) || (name >= VCC_IS_ZERO && name <= SCC) || name >= LITERAL;
}

/* On gfx9 VCC, and the two pairs named before it, are the last of the wave's registers, and the trap handler's follow
 * them. Later each has the place of its number. Returns -1 beyond the wave's allocation. */
static int find_scalar(const struct wave *wave, unsigned name)
{
    unsigned count = wave->job->kernel.sgprs;

    if (wave->job->generation == GFX9 && name >= FLAT_SCRATCH)
        return (int)(count + name - TTMP);
    return wave->job->generation != GFX9 || name < count ? (int)name : -1;
}

/* A register beyond the wave's allocation reads as its first, and is not written. The same holds for vectors. */
static uint32_t read_word(const struct wave *wave, unsigned name)
{
    return name >= M0 ? wave->special[name % SCALAR_NAMES] : wave->sgprs[MAX(find_scalar(wave, name), 0)];
}

/* Only a trap handler may write its temporaries. */
static void write_word(struct wave *wave, unsigned name, uint32_t value)
{
    if (name >= M0)
        wave->special[name % SCALAR_NAMES] = value;
    else if (name < TTMP && find_scalar(wave, name) >= 0)
        wave->sgprs[find_scalar(wave, name)] = value;
}

static uint64_t read_constant(const struct wave *wave, unsigned name, enum type type)
{
    static const double floats[] = {0.5, -0.5, 1, -1, 2, -2, 4, -4, 0.15915494309189532};

    if (name <= MINUS_SIXTEEN)
        return name <= SIXTY_FOUR ? name - ZERO : (uint64_t)SIXTY_FOUR - name;
    if (name <= PRIVATE_LIMIT)
        return (uint64_t)(name < PRIVATE_BASE ? LDS_APERTURE : SCRATCH_APERTURE) << 32 | (name % 2 ? 0 : UINT32_MAX);
    if (name <= LAST_FLOAT)
        return is_wide(type) ? from_F64(floats[name - FIRST_FLOAT]) : from_F32((float)floats[name - FIRST_FLOAT]);
    if (name == VCC_IS_ZERO)
        return !(((uint64_t)read_word(wave, VCC + 1) << 32 | read_word(wave, VCC)) &
                 all_lanes(wave->job->kernel.lanes));
    if (name == EXEC_IS_ZERO)
        return !active_lanes(wave);
    if (name == SCC)
        return wave->scc;
    if (type == F64)
        return (uint64_t)wave->literal << 32;
    return type == I64 ? (uint64_t)sign_extend(wave->literal, 32) : wave->literal;
}

static bool takes_pair(const struct wave *wave, enum type type)
{
    return is_wide(type) || (type == BIT && wave->job->kernel.lanes == 64);
}

uint64_t scalar_read(const struct wave *wave, unsigned name, enum type type)
{
    bool pair = takes_pair(wave, type);

    if (name == NOWHERE)
        return 0;
    if (name >= SCALAR_NAMES)
        return read_constant(wave, name, type) & (pair ? UINT64_MAX : UINT32_MAX);
    return read_word(wave, name) | (pair ? (uint64_t)read_word(wave, name + 1) << 32 : 0);
}

void scalar_write(struct wave *wave, unsigned name, enum type type, uint64_t value)
{
    if (name == NOWHERE || name >= SCALAR_NAMES)
        return;
    write_word(wave, name, (uint32_t)value);
    if (takes_pair(wave, type))
        write_word(wave, name + 1, value >> 32);
}

/* One allocation holds the VGPRs and then the AGPRs. On gfx908 it stands for the two files' equal ones. */
static uint32_t *find_vector(const struct wave *wave, unsigned name)
{
    const struct kernel *kernel = &wave->job->kernel;
    unsigned index = name >= AGPR ? kernel->first_agpr + name - AGPR : name - VGPR;

    if (index >= kernel->vgprs || (name < AGPR && index >= kernel->first_agpr) || name >= AGPR + 256 ||
        (name >= AGPR && wave->job->generation != GFX9))
        return NULL;
    return wave->vgprs + index * kernel->lanes;
}

const uint32_t *vector_source(const struct wave *wave, unsigned name)
{
    return find_vector(wave, name) ?: wave->vgprs;
}

uint32_t *vector_target(struct wave *wave, unsigned name)
{
    static _Thread_local uint32_t discarded[MOST_LANES];

    return find_vector(wave, name) ?: discarded;
}
