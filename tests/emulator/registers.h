/* Registers, numbered in 32-bit words. One is plain memory until a block gives it a meaning. */
#ifndef EMULATOR_REGISTERS_H
#define EMULATOR_REGISTERS_H

#include "tests/emulator/gpu.h"

#include "soc15_hw_ip.h"

/* From one die's registers to the next one's. */
#define DIE_STRIDE 0x40000

/* The number of regNAME, from the driver's *_offset.h, in one instance of a block such as GC or MP0. */
#define REGISTER(gpu, block, instance, name) (block_base(gpu, block##_HWID, instance, reg##name##_BASE_IDX) + reg##name)

/* A field of a register's value, and a value with only that field. They need the driver's *_sh_mask.h. */
#define GET_FIELD(value, name, field) (((value)&name##__##field##_MASK) >> name##__##field##__SHIFT)
#define WITH_FIELD(name, field, value) ((uint32_t)(value) << name##__##field##__SHIFT & name##__##field##_MASK)

/* `instance` is whatever the block passed to on_read() or on_write(). */
typedef uint32_t read_handler(struct gpu *gpu, unsigned instance);
typedef void write_handler(struct gpu *gpu, unsigned instance, uint32_t value);

uint64_t block_base(const struct gpu *gpu, unsigned id, unsigned instance, unsigned segment);

void on_read(struct gpu *gpu, uint64_t number, read_handler *handler, unsigned instance);
void on_write(struct gpu *gpu, uint64_t number, write_handler *handler, unsigned instance); /* after it is stored */
void register_default(struct gpu *gpu, uint64_t number, uint32_t value);                    /* after a reset */
void register_constant(struct gpu *gpu, uint64_t number, uint32_t value);                   /* whatever is written */

/* What is stored, for the blocks themselves. */
uint32_t *register_at(struct gpu *gpu, uint64_t number);
uint64_t register_pair(struct gpu *gpu, uint64_t low, uint64_t high);

/* As the driver or a packet does it. */
uint32_t register_read(struct gpu *gpu, uint64_t number);
void register_write(struct gpu *gpu, uint64_t number, uint32_t value);

void registers_reset(struct gpu *gpu);

#endif
