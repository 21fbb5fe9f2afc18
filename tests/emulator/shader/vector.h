/* Between decoding a vector instruction and running it. */
#ifndef SHADER_VECTOR_H
#define SHADER_VECTOR_H

#include "shader.h"

#define VECTOR_OPCODES 0x400
#define WHOLE 6 /* the SDWA selector for all four bytes */

enum trait {
    PLAIN = 0,
    CARRIES = 1,        /* also writes a mask */
    ACCUMULATES = 2,    /* its third source is its destination */
    LITERAL_B = 4,      /* the literal comes between its sources */
    LITERAL_C = 8,      /* or after them */
    CLAMPS_HIGH = 16,   /* with the clamp bit, a carry gives the largest value */
    CLAMPS_LOW = 32,    /* or zero */
    CLAMPS_SIGNED = 64, /* or the limit that was passed */
    TABLE = 128,        /* a truth table takes the place of the modifiers */
};

/* The operands and results of all lanes. */
struct lanes {
    uint64_t in[3][MOST_LANES], out[MOST_LANES], carries;
    unsigned count, table;
};

struct instruction;

struct operation {
    const char *name;
    uint16_t opcodes[MAIN_ISAS];
    enum type result, sources[3];
    unsigned traits;
    void (*compute)(struct lanes *lanes);
    enum step (*special)(struct wave *wave, const struct instruction *instruction);
};

struct instruction {
    const struct operation *operation;
    unsigned sources[3], target, mask_target;
    unsigned absolute, negated, high_halves, sign_extended; /* a bit for each source */
    unsigned output_scale, table;
    bool clamp, writes_exec;
    unsigned parts[3], target_part, rest_of_target; /* SDWA */
};

/* vector.c */
const struct operation *vector_find(enum generation generation, unsigned opcode, bool *writes_exec);
void vector_compute(const struct wave *wave, const struct instruction *instruction, struct lanes *lanes);
void vector_commit(struct wave *wave, const struct instruction *instruction, struct lanes *lanes);

/* vector_moves.c */
enum step move_nothing(struct wave *wave, const struct instruction *instruction);
enum step read_lane(struct wave *wave, const struct instruction *instruction);
enum step read_first_lane(struct wave *wave, const struct instruction *instruction);
enum step write_lane(struct wave *wave, const struct instruction *instruction);
enum step swap_vectors(struct wave *wave, const struct instruction *instruction);
enum step move_from_relative(struct wave *wave, const struct instruction *instruction);
enum step move_to_relative(struct wave *wave, const struct instruction *instruction);
enum step move_both_relative(struct wave *wave, const struct instruction *instruction);
enum step read_agpr(struct wave *wave, const struct instruction *instruction);
enum step write_agpr(struct wave *wave, const struct instruction *instruction);
enum step move_agpr(struct wave *wave, const struct instruction *instruction);
enum step packed_move(struct wave *wave, const struct instruction *instruction);
enum step packed_add(struct wave *wave, const struct instruction *instruction);
enum step packed_multiply(struct wave *wave, const struct instruction *instruction);
enum step packed_fma(struct wave *wave, const struct instruction *instruction);

#endif
