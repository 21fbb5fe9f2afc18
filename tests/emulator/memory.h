/* VRAM, and the address spaces that reach it and the guest's memory. */
#ifndef EMULATOR_MEMORY_H
#define EMULATOR_MEMORY_H

#include "tests/emulator/gpu.h"

#define PAGE_BYTES 4096

void vram_init(struct gpu *gpu);

/* Counts the pages that begin with the word, allocated or not. */
uint64_t vram_find(const struct gpu *gpu, uint32_t word);

/* Each returns how many bytes it did. A page that is unmapped, or forbids the access, ends it. */
uint64_t vm_transfer(const struct gpu *gpu, const struct vm *vm, enum shader_access access, uint64_t address,
                     void *data, uint64_t size);
uint64_t vm_fill(const struct gpu *gpu, const struct vm *vm, uint64_t address, uint32_t word, uint64_t size);

/* For firmware, in the kernel's address space. A fault is logged, and a read then gives zeros. */
void kernel_read(const struct gpu *gpu, uint64_t address, void *data, size_t size);
void kernel_write(const struct gpu *gpu, uint64_t address, const void *data, size_t size);

/* By physical address. */
void guest_write(const struct gpu *gpu, uint64_t address, const void *data, size_t size);

#endif
