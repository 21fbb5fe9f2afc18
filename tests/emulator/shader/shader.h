/* Inside the shader interpreter. docs/dev/emulator.md says what it models. */
#ifndef SHADER_H
#define SHADER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "interpreter.h"

#define MOST_LANES 64
#define MOST_GROUP_ITEMS 1024
#define SIMDS 4
#define MOST_SLOTS 20
#define SGPR_GRANULE 16
#define TRAP_SGPRS 16
#define CODE_LINES 32
#define CODE_LINE_BYTES 1024
#define LDS_APERTURE 0x10000U
#define SCRATCH_APERTURE 0x20000U
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Numbers of operands. From gfx11 on M0 and null are swapped, and decoding swaps them back. */
enum {
    FLAT_SCRATCH = 102, /* gfx9 only; XNACK_MASK follows */
    VCC = 106,
    TTMP = 108,
    M0 = 124,
    NOWHERE = 125,
    EXEC = 126,
    SCALAR_NAMES = 128,
    LITERAL = 255,
    VGPR = 256,
    AGPR = 512,
};

/* How an instruction reads an operand. BIT is a lane's bit of a mask. */
enum type {
    NO,
    BIT,
    U16,
    I16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
};

/* Those with opcodes and encodings of their own. */
enum generation {
    GFX9,
    GFX11,
    GFX10,
    GFX12,
    GENERATIONS,
};

/* Each SIMD's, but for the LDS. Vector registers are counted in words: one register of one lane. */
struct shape {
    enum generation generation;
    unsigned compute_units, lds_bytes, lds_granule, slots, vgpr_words, vgpr_granule, sgprs;
};

/* Granules of something that waves share. */
struct pool {
    bool taken[256];
};

struct range {
    unsigned first, count;
};

struct simd {
    uint32_t *vgprs, *sgprs;
    struct pool slots, vgpr_pool, sgpr_pool;
};

/* What has one LDS: a compute unit, or from gfx10 to gfx12.0 a workgroup processor, which is two. */
struct unit {
    unsigned xcc, engine, array, index;
    uint8_t *lds; /* NULL, like the register files, until a workgroup comes */
    struct pool lds_pool, group_slots;
    struct simd simds[SIMDS];
    bool used; /* since it was last cleaned */
};

struct engine {
    struct unit *units;
    unsigned unit_count;
};

struct shader_chip {
    struct shader_layout layout;
    const struct shape *shape;
    struct unit *units; /* by XCC, then by engine */
    unsigned units_per_xcc;
    struct engine engines[SHADER_MOST_XCCS][SHADER_MOST_ENGINES];
    uint64_t rounds, departures;
};

struct wave {
    struct job *job;
    struct group *group;
    uint64_t pc, next_pc;
    uint32_t words[3], literal;     /* of the instruction at pc */
    uint32_t special[SCALAR_NAMES]; /* M0 and EXEC, which are not in the register file */
    uint32_t mode, indexed_operands;
    uint64_t lanes_done; /* by an atomic instruction that was held up */
    bool scc, ended, at_barrier;
    unsigned simd, scratch_slot;
    struct range slot, vgpr_range, sgpr_range;
    uint32_t *vgprs, *sgprs;
};

struct group {
    TAILQ_ENTRY(group) link;
    uint32_t id[3];
    unsigned xcc, engine; /* the XCC counts within the partition */
    struct unit *unit;    /* NULL while not resident */
    struct range slot, lds_range;
    uint8_t *lds;
    uint8_t *saved; /* its LDS and registers while it is preempted */
    unsigned wave_count, running, waiting;
    struct wave waves[];
};

/* What a kernel's descriptor asks for. Sizes are rounded up as the hardware allocates. */
struct kernel {
    uint64_t entry;
    unsigned lanes, vgprs, first_agpr, lds_bytes;
    unsigned sgprs; /* with VCC, without the trap handler's */
    bool whole_wgp;
    uint32_t user_sgprs[32], resources2, mode;
};

/* Where the dispatcher of one XCC has got to. */
struct dispatcher {
    uint64_t groups_started;
    unsigned next_engine, next_place[SHADER_MOST_ENGINES];
};

struct job {
    struct shader_chip *chip;
    struct shader_launch order;
    enum isa isa;
    enum generation generation;
    struct kernel kernel;
    bool prepared;
    struct shader_result result;
    uint32_t groups[3];
    uint64_t group_count, groups_done;
    struct dispatcher dispatchers[SHADER_MOST_XCCS];
    uint64_t round, departures; /* the chip's, when the job last looked */
    struct group *next_turn;    /* NULL between rounds */
    bool *scratch_taken;
    TAILQ_HEAD(, group) started;
    struct {
        uint64_t tag;
        uint32_t words[CODE_LINE_BYTES / 4];
    } code[CODE_LINES];
};

/* What became of an instruction. */
enum step {
    STEP_NEXT,
    STEP_YIELD, /* done, and other waves go first */
    STEP_HELD,  /* memory refused; it is tried again if the job runs again */
    STEP_UNKNOWN,
    STEP_TRAP,
};

static inline uint32_t field(uint32_t word, unsigned low, unsigned width)
{
    return word >> low & (uint32_t)((1ULL << width) - 1);
}

static inline int64_t sign_extend(uint64_t value, unsigned width)
{
    return width ? (int64_t)(value << (64 - width)) >> (64 - width) : 0;
}

static inline bool is_wide(enum type type)
{
    return type >= U64;
}

static inline uint64_t all_lanes(unsigned lanes)
{
    return lanes >= 64 ? UINT64_MAX : (1ULL << lanes) - 1;
}

static inline uint64_t active_lanes(const struct wave *wave)
{
    return ((uint64_t)wave->special[EXEC + 1] << 32 | wave->special[EXEC]) & all_lanes(wave->job->kernel.lanes);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `lane` is declared here */
#define FOR_EACH_LANE(lane, mask)                                                                      \
    for (uint64_t lane##_rest = (mask), lane; lane##_rest && (lane = __builtin_ctzll(lane##_rest), 1); \
         lane##_rest &= lane##_rest - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool transfer(const struct job *job, enum shader_access access, uint64_t address, void *data, size_t size)
{
    return job->order.memory.transfer(job->order.memory.context, access, address, data, size);
}

/* schedule.c */
uint64_t shader_clock(const struct wave *wave);

/* chip.c */
void *allocate(size_t count, size_t size);
void chip_use(const struct shader_chip *chip, struct unit *unit);
bool chip_register(const struct wave *wave, unsigned id, uint32_t *value);

/* opcodes.c. NONE where that generation lacks the instruction, or we do not know it there. */
unsigned opcode_in(enum generation generation, const char *name, const uint16_t main_opcodes[MAIN_ISAS]);

/* place.c */
void place_round_up(const struct job *job, struct kernel *kernel);
bool place_exists(const struct job *job, unsigned waves);
bool place_group(struct job *job, struct group *group);
void place_vacate_wave(struct wave *wave);
void place_vacate(struct group *group);

/* launch.c */
enum step launch_prepare(struct job *job);
unsigned launch_scratch_share(const struct job *job);
struct group *launch_group(struct job *job, uint64_t index);
void launch_waves(struct job *job, struct group *group);

/* wave.c */
enum step wave_step(struct wave *wave);
bool wave_fetch_literal(struct wave *wave);
unsigned scalar_name(const struct wave *wave, unsigned encoded);
bool operand_exists(unsigned name);
uint64_t scalar_read(const struct wave *wave, unsigned name, enum type type);
void scalar_write(struct wave *wave, unsigned name, enum type type, uint64_t value);
const uint32_t *vector_source(const struct wave *wave, unsigned name);
uint32_t *vector_target(struct wave *wave, unsigned name);

/* scalar.c, vector_decode.c, memory.c: one function for each encoding */
enum step run_sop1(struct wave *wave);
enum step run_sop2(struct wave *wave);
enum step run_sopc(struct wave *wave);
enum step run_sopk(struct wave *wave);
enum step run_sopp(struct wave *wave);
enum step run_vop1(struct wave *wave);
enum step run_vop2(struct wave *wave);
enum step run_vopc(struct wave *wave);
enum step run_vop3(struct wave *wave);
enum step run_vopd(struct wave *wave);
enum step run_vopd3(struct wave *wave);
enum step run_smem(struct wave *wave);
enum step run_flat(struct wave *wave);
enum step run_global(struct wave *wave);
enum step run_ds(struct wave *wave);
enum step run_mubuf(struct wave *wave);

#endif
