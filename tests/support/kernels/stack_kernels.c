/* Kernels that need scratch memory, and others for pipeline_client.c. They are built with and without optimisation. */
#include "shader.h"

enum {
    VALUES = 64,
    MARKS = 500
};

uint32_t factor = 3;
uint32_t table[5] = {10, 20, 30, 40, 50};

/* Each work-item's k-th largest of its 64 values. */
KERNEL top_k(GLOBAL uint32_t *to, const GLOBAL uint32_t *from, uint32_t k)
{
    uint32_t item = work_item_x();
    volatile uint32_t values[VALUES];

    for (uint32_t i = 0; i < VALUES; i++)
        values[i] = from[item * VALUES + i];
    for (uint32_t round = 0; round < k; round++) {
        uint32_t best = 0;

        for (uint32_t i = 1; i < VALUES; i++)
            best = values[i] > values[best] ? i : best;
        to[item] = values[best];
        values[best] = 0;
    }
}

static uint32_t fibonacci(uint32_t n) // NOLINT(misc-no-recursion)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static uint32_t scale(uint32_t n)
{
    return n * factor + table[n % 5];
}

KERNEL call(GLOBAL uint32_t *to, uint32_t recurse)
{
    uint32_t (*volatile function)(uint32_t) = recurse ? fibonacci : scale;

    to[work_item_x()] = function(work_item_x() % 10);
}

/* Gives all the bits that were set in its scratch memory, and leaves a mark there. */
KERNEL swap_marks(GLOBAL uint32_t *to, uint32_t mark)
{
    uint32_t marks[MARKS];
    uint32_t *volatile hidden = marks;
    uint32_t found = 0;

    for (uint32_t i = 0; i < MARKS; i++) {
        found |= hidden[i]; // NOLINT(clang-analyzer-core.*)
        hidden[i] = mark;
    }
    *to = found;
}

#ifndef __clang_analyzer__ /* clang-tidy 14 allows this only in OpenCL and HIP */
__attribute__((amdgpu_flat_work_group_size(1, 128)))
#endif
KERNEL
increment(GLOBAL uint32_t *to, const GLOBAL uint32_t *from)
{
    *to = *from + 1;
}

KERNEL hold(const volatile GLOBAL uint32_t *latch)
{
    while (*latch == 0)
        __builtin_amdgcn_s_sleep(8);
}
