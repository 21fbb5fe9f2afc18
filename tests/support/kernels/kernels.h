#pragma once

extern const unsigned char kernels_gfx942[], kernels_gfx1100[], kernels_version_4[], example_gfx942[],
    example_gfx1100[];
extern const unsigned long kernels_gfx942_size, kernels_gfx1100_size, kernels_version_4_size, example_gfx942_size,
    example_gfx1100_size;

extern const unsigned char stack_gfx942[], stack_gfx1100[], unoptimised_gfx942[], unoptimised_gfx1100[],
    digits_gfx942[], digits_gfx1100[];
extern const unsigned long stack_gfx942_size, stack_gfx1100_size, unoptimised_gfx942_size, unoptimised_gfx1100_size,
    digits_gfx942_size, digits_gfx1100_size;
