/* clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx942 -nogpulib -O2 digits_kernel.c -o digits-gfx942.co */
#include "digits.h"

#define KERNEL __attribute__((amdgpu_kernel)) void

/* One work-item for each output of each picture; a workgroup is a picture. */
KERNEL layer(float *outputs, const float *inputs, const float *rows, unsigned input_count, unsigned use_relu)
{
    unsigned picture = __builtin_amdgcn_workgroup_id_x();
    unsigned output = __builtin_amdgcn_workitem_id_x();
    float sum = neuron(rows + output * (input_count + 1), inputs + picture * input_count, input_count);

    outputs[picture * __builtin_amdgcn_workgroup_size_x() + output] = use_relu ? relu(sum) : sum;
}

/* One work-item for each picture. */
KERNEL top_k(struct answer *answers, const float *scores)
{
    unsigned picture =
        __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
    float left[DIGITS];

    for (unsigned i = 0; i < DIGITS; i++)
        left[i] = scores[picture * DIGITS + i];
    for (unsigned guess = 0; guess < GUESSES; guess++) {
        unsigned best = 0;

        for (unsigned i = 1; i < DIGITS; i++)
            best = left[i] > left[best] ? i : best;
        answers[picture].digits[guess] = best;
        answers[picture].scores[guess] = left[best];
        left[best] = -__builtin_inff();
    }
}
