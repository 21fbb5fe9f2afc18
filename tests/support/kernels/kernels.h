#pragma once

extern const unsigned char kernels_gfx942[], kernels_gfx1100[], kernels_version_4[], example_gfx942[],
    example_gfx1100[];
extern const unsigned long kernels_gfx942_size, kernels_gfx1100_size, kernels_version_4_size, example_gfx942_size,
    example_gfx1100_size;
