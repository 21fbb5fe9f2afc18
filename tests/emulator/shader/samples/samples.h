/* What the sample kernels and the programs that launch them share. */
#ifndef SHADER_SAMPLES_H
#define SHADER_SAMPLES_H

typedef unsigned int u32;
typedef unsigned long u64;

#define MOST_EXPRESSIONS 64

enum leftover {
    LEFT_IN_LDS,
    LEFT_IN_VGPR,
    LEFT_IN_SGPR,
    LEFT_IN_AGPR,
    LEFTOVERS,
};

/* Every sample kernel takes these. */
struct arguments {
    void *out;
    const void *first, *second;
    u32 number;
};

static inline u32 bits(float value)
{
    return (union {
               float value;
               u32 bits;
           }){value}
        .bits;
}

static inline u64 wide_bits(double value)
{
    return (union {
               double value;
               u64 bits;
           }){value}
        .bits;
}

static inline u32 collatz(u32 value)
{
    u32 steps = 0;

    for (; value != 1; steps++)
        value = value % 2 ? 3 * value + 1 : value / 2;
    return steps;
}

/* A call, a stack frame and a pointer into it. */
static __attribute__((noinline, unused)) u32 shuffle(u32 a, u32 b, u32 c)
{
    volatile unsigned short table[40];

    for (u32 i = 0; i < 40; i++)
        table[i] = a * i + b;
    table[b % 40] = c;
    return table[c % 40] + table[a % 40];
}

/* Small enough to be indexed in registers. */
static inline u32 pick(u32 a, u32 b, u32 c)
{
    u32 table[16];

    for (u32 i = 0; i < 16; i++)
        table[i] = a * i ^ b;
    table[b % 16] = c;
    return table[c % 16];
}

static inline __attribute__((always_inline)) void evaluate(const u32 *in, u64 *out)
{
    u32 a = in[0], b = in[1], c = in[2];
    u64 p = (u64)a << 32 | b, q = (u64)c << 32 | a;
    float x = (float)(int)a / 1024, y = (float)(b & 0xffff), z = (float)(short)c;

#define EXPRESSION(expression) *out++ = (u64)(expression);
#include "expressions.def"
}

#endif
