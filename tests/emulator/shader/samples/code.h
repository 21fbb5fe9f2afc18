/* The sample kernels, as built for each ISA, and just enough of a loader for them. */
#ifndef SHADER_CODE_H
#define SHADER_CODE_H

#include <stdint.h>

#define CODE_IMAGE_BYTES (1 << 20)

extern const uint8_t code_gfx942[], code_gfx942_preload[], code_gfx942_unoptimised[];
extern const uint8_t code_gfx1100[], code_gfx1100_wave64[], code_gfx1100_unoptimised[];

void code_load(const uint8_t *object, uint8_t *image);
/* The offset of a kernel's descriptor in the image, or 0. */
uint64_t code_find(const uint8_t *object, const char *kernel);

#endif
