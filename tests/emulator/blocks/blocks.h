/* The hardware blocks whose registers are alike on every emulated chip. */
#ifndef EMULATOR_BLOCKS_H
#define EMULATOR_BLOCKS_H

#include "tests/emulator/gpu.h"

/* hdp.c: the handler of writes to REMAP_HDP_MEM_FLUSH_CNTL. */
void hdp_remap_flush_register(struct gpu *gpu, unsigned instance, uint32_t byte_offset);

/* ih.c */
struct interrupt {
    uint8_t client, source, ring, node;
    struct vm vm;
    uint32_t data[2];
};
void ih_raise(struct gpu *gpu, struct interrupt interrupt);
void ih_raise_fault(struct gpu *gpu, struct interrupt interrupt, uint64_t address, enum shader_access access);
uint32_t ih_bad_packet_context(const struct queue *queue, uint32_t code);

/* psp.c */
#define PSP_OS_VERSION 0x360100
#define RAS_TA_VERSION 0x1b00013e
void psp_attach(struct gpu *gpu);

/* smu.c: those that set something return the message's result. */
void smu_attach(struct gpu *gpu, uint64_t firmware_flags);
uint32_t smu_shader_limit(const struct gpu *gpu);
uint32_t smu_set_clock(struct gpu *gpu, uint32_t *setting, uint32_t argument);
uint32_t smu_reset_gpu(struct gpu *gpu);

/* vram_window.c */
void vram_window_attach(struct gpu *gpu);

/* xgmi.c */
void xgmi_invoke(struct gpu *gpu);

#endif
