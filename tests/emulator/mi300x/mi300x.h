/* The blocks of an Instinct MI300X. Each *_attach gives its block's registers their meanings. */
#ifndef EMULATOR_MI300X_H
#define EMULATOR_MI300X_H

#include "tests/emulator/gpu.h"

#define MI300X_XCCS 8
#define MI300X_DIES 4 /* I/O dies, each with two XCCs and four copy engines */
#define MI300X_SDMA_PER_DIE 4
#define MI300X_MOST_UNITS 2 /* compute units of one shader engine, with those that are fused off */
#define PIPES 4
#define LAST_HQD 7 /* of a pipe; the kernel's own rings take the first ones */

extern const struct chip mi300x;

void gc_9_4_3_attach(struct gpu *gpu);
uint64_t gc_9_4_3_register_of(const struct queue *queue, uint32_t number);

void gfxhub_1_2_attach(struct gpu *gpu);
uint64_t gfxhub_1_2_root(struct gpu *gpu, unsigned xcc, unsigned vmid);
void gfxhub_1_2_note_fault(struct gpu *gpu, unsigned xcc, unsigned vmid, bool write);

void mmhub_1_8_attach(struct gpu *gpu);
uint64_t mmhub_1_8_root(struct gpu *gpu, unsigned die, unsigned vmid);

void nbio_7_9_attach(struct gpu *gpu);
void sdma_4_4_2_attach(struct gpu *gpu);
void smu_13_0_6_attach(struct gpu *gpu);
void smu_13_0_6_reset(struct gpu *gpu);
uint32_t smu_13_0_6_obey(struct gpu *gpu, uint32_t message, uint32_t argument);
uint32_t smu_13_0_6_answer(struct gpu *gpu, uint32_t message, uint32_t argument);

/* eeprom.c */
void eeprom_init(struct gpu *gpu);
void eeprom_transfer(struct gpu *gpu);

/* ras.c */
bool ras_add_error(struct gpu *gpu, bool deferred, uint64_t address);
uint32_t ras_count_banks(struct gpu *gpu);
uint32_t ras_read_bank(struct gpu *gpu, uint32_t argument);
void ras_invoke(struct gpu *gpu);

/* mec.c */
enum progress mec_queue_packet(struct queue *queue);

#endif
