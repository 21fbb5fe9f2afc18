/* Between decoding a memory instruction and running it. */
#ifndef SHADER_ACCESS_H
#define SHADER_ACCESS_H

#include "shader.h"

enum action {
    NOTHING,
    CLOCK,
    PUSH, /* to another lane */
    PULL,
    LOAD,
    STORE,
    SWAP, /* this and the rest are atomic */
    COMPARE_SWAP,
    ADD,
    ADD_FLOAT,
    SUBTRACT,
    LEAST,
    MOST,
    AND,
    OR,
    XOR,
    INCREMENT,
    DECREMENT,
};

enum detail {
    SIGNED = 1,
    LOW_HALF = 2,
    HIGH_HALF = 4,
    TWICE = 8,
    STRIDE_64 = 16,
    RETURNS = 32,
};

struct operation {
    const char *name;
    uint16_t opcodes[MAIN_ISAS];
    enum action action;
    unsigned bytes, details;
};

/* Addresses are flat ones: LDS and scratch are told by their apertures. */
struct access {
    const struct operation *operation;
    uint64_t addresses[MOST_LANES];
    unsigned data, comparand, target;
    bool returns;
};

enum step access_run(struct wave *wave, const struct access *access);

#endif
