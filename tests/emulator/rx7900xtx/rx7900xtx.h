/* The blocks of a Radeon RX 7900 XTX. Each *_attach gives its block's registers their meanings. */
#ifndef EMULATOR_RX7900XTX_H
#define EMULATOR_RX7900XTX_H

#include "tests/emulator/gpu.h"

#define RX7900XTX_SDMA_ENGINES 2

/* The micro engines, as a slot names them. */
enum {
    ME_GRAPHICS = 0,
    ME_COMPUTE = 1,
    ME_SCHEDULER = 3,
};

/* Firmware versions that are installed together. The MEC's names the set. */
struct firmware_set {
    uint32_t mec, me, pfp, mes, sdma;
};

extern const struct chip rx7900xtx;

const struct firmware_set *rx7900xtx_firmware(const struct gpu *gpu);

void gc_11_attach(struct gpu *gpu);
uint8_t *gc_11_gds_of(const struct queue *queue, uint64_t *size);

void gfxhub_3_attach(struct gpu *gpu);
uint64_t gfxhub_3_root(struct gpu *gpu, unsigned vmid);
void gfxhub_3_note_fault(struct gpu *gpu, unsigned vmid, bool write);

void mmhub_3_attach(struct gpu *gpu);
void nbio_4_3_attach(struct gpu *gpu);
void sdma_6_attach(struct gpu *gpu);
void smuio_13_0_6_attach(struct gpu *gpu);

void smu_13_0_0_attach(struct gpu *gpu);
void smu_13_0_0_reset(struct gpu *gpu);
uint32_t smu_13_0_0_obey(struct gpu *gpu, uint32_t message, uint32_t argument);
uint32_t smu_13_0_0_answer(struct gpu *gpu, uint32_t message, uint32_t argument);

/* mqd.c: a queue's descriptor, from which the firmware maps it. */
void mqd_11_load_graphics(struct queue *queue, uint64_t mqd);
void mqd_11_load_sdma(struct queue *queue, uint64_t mqd);
void mqd_11_save(const struct queue *queue);

/* kiq.c, mes.c: the scheduler's two pipes. */
enum progress kiq_packet(struct queue *kiq);
enum progress mes_step(struct queue *ring);

#endif
