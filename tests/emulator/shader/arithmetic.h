/* The words that the instruction tables are written in. */
#ifndef SHADER_ARITHMETIC_H
#define SHADER_ARITHMETIC_H

#include <math.h>
#include <string.h>

#include "shader.h"

/* For each operand type: its C type, and the conversions to and from a register's bits. */
#define INTEGER_TYPE(name, c_type, unsigned_type)    \
    typedef c_type type_##name;                      \
    static inline c_type to_##name(uint64_t bits)    \
    {                                                \
        return (c_type)bits;                         \
    }                                                \
    static inline uint64_t from_##name(c_type value) \
    {                                                \
        return (unsigned_type)value;                 \
    }
#define FLOAT_TYPE(name, c_type, unsigned_type)                  \
    typedef c_type type_##name;                                  \
    typedef union {                                              \
        c_type value;                                            \
        unsigned_type bits;                                      \
    } both_##name;                                               \
    static inline c_type to_##name(uint64_t bits)                \
    {                                                            \
        return (both_##name){.bits = (unsigned_type)bits}.value; \
    }                                                            \
    static inline uint64_t from_##name(c_type value)             \
    {                                                            \
        return (both_##name){.value = value}.bits;               \
    }

INTEGER_TYPE(NO, uint32_t, uint32_t)
INTEGER_TYPE(BIT, bool, bool)
INTEGER_TYPE(U16, uint16_t, uint16_t)
INTEGER_TYPE(I16, int16_t, uint16_t)
INTEGER_TYPE(U32, uint32_t, uint32_t)
INTEGER_TYPE(I32, int32_t, uint32_t)
INTEGER_TYPE(U64, uint64_t, uint64_t)
INTEGER_TYPE(I64, int64_t, uint64_t)
FLOAT_TYPE(F32, float, uint32_t)
FLOAT_TYPE(F64, double, uint64_t)

#define NONE 0xffff /* in place of an opcode: that ISA lacks the instruction */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MEDIAN(a, b, c) MAX(MIN(a, b), MIN(MAX(a, b), c))

static inline uint32_t low24(uint32_t value)
{
    return value & 0xffffff;
}

static inline uint64_t extract(uint64_t value, unsigned low, unsigned width)
{
    return value >> low & all_lanes(width);
}

static inline int64_t extract_signed(int64_t value, unsigned low, unsigned width)
{
    return sign_extend(value >> low, MIN(width, 64));
}

static inline uint64_t reverse(uint64_t value, unsigned width)
{
    uint64_t result = 0;

    for (unsigned i = 0; i < width; i++)
        result = result << 1 | (value >> i & 1);
    return result;
}

static inline int leading_zeros(uint64_t value, int width)
{
    return value ? __builtin_clzll(value) - (64 - width) : -1;
}

static inline int trailing_zeros(uint64_t value)
{
    return value ? __builtin_ctzll(value) : -1;
}

static inline int64_t saturate(double value, double least, double most)
{
    return isnan(value) ? 0 : (int64_t)MAX(least, MIN(most, value));
}

static inline uint32_t permute(uint64_t bytes, uint32_t selectors)
{
    uint32_t result = 0;

    for (unsigned i = 0; i < 4; i++) {
        unsigned choice = field(selectors, 8 * i, 8);
        bool ones = choice > 12 || (choice >= 8 && choice < 12 && extract(bytes, 16 * (choice - 8) + 15, 1));

        result |= (uint32_t)(choice < 8 ? extract(bytes, 8 * choice, 8) : ones ? 0xff : 0) << 8 * i;
    }
    return result;
}

/* The bit of v_cmp_class's mask. Every NaN counts as quiet. */
static inline unsigned class_bit(int kind, bool negative)
{
    unsigned distance = kind == FP_ZERO ? 0 : kind == FP_SUBNORMAL ? 1 : kind == FP_NORMAL ? 2 : 3;

    return kind == FP_NAN ? 1 : negative ? 5 - distance : 6 + distance;
}

static inline int exponent(double value)
{
    int result = 0;

    (void)frexp(isfinite(value) ? value : 0, &result);
    return result;
}

#endif
