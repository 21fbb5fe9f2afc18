/* Kernels for the tests of the loader and of brokered compute. */
#include "shader.h"

#define HIDDEN_WORDS ((const __attribute__((address_space(4))) uint32_t *)__builtin_amdgcn_implicitarg_ptr())

enum {
    HOSTCALL_WORD = 20
};

uint32_t answer = 42;
uint32_t *volatile relocated = &answer;

KERNEL store(GLOBAL uint32_t *to, uint32_t value)
{
    *to = value;
}

KERNEL follow_pointer(GLOBAL uint32_t *to)
{
    *to = *(GLOBAL uint32_t *)relocated;
}

/* Block counts, workgroup sizes and remainders. */
KERNEL show_hidden(GLOBAL uint32_t *to)
{
    for (int i = 0; i < 6; i++)
        to[i] = HIDDEN_WORDS[i];
}

KERNEL hold(const volatile GLOBAL uint32_t *latch)
{
    while (*latch == 0)
        continue;
}

KERNEL needs_scratch(GLOBAL uint32_t *to, uint32_t index)
{
    volatile uint32_t local[300];

    local[index] = index;
    *to = local[index];
}

KERNEL needs_hostcall(GLOBAL uint32_t *to)
{
    *to = HIDDEN_WORDS[HOSTCALL_WORD];
}
