/* The copy engines' registers, through which the kernel starts and stops its own rings. */
#include "rx7900xtx.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "gc/gc_11_0_0_offset.h"
#include "gc/gc_11_0_0_sh_mask.h"

#define ENGINE_STEP (regSDMA1_QUEUE0_RB_CNTL - regSDMA0_QUEUE0_RB_CNTL)
#define RING(name) (REGISTER(gpu, GC, 0, SDMA0_QUEUE0_##name) + (uint64_t)engine * ENGINE_STEP)

static void switch_ring(struct gpu *gpu, unsigned engine, uint32_t control)
{
    uint32_t doorbell = GET_FIELD(*register_at(gpu, RING(DOORBELL_OFFSET)), SDMA0_QUEUE0_DOORBELL_OFFSET, OFFSET);

    sdma_stop_ring(gpu, engine);
    if (!GET_FIELD(control, SDMA0_QUEUE0_RB_CNTL, RB_ENABLE))
        return;
    struct queue *ring = queue_map(gpu, doorbell);
    ring->kind = QUEUE_SDMA;
    ring->sdma_engine = engine;
    ring->base = register_pair(gpu, RING(RB_BASE), RING(RB_BASE_HI)) << 8;
    ring->size = 4ULL << GET_FIELD(control, SDMA0_QUEUE0_RB_CNTL, RB_SIZE);
    ring->read_at = register_pair(gpu, RING(RB_RPTR_ADDR_LO), RING(RB_RPTR_ADDR_HI));
    ring->read = ring->write = register_pair(gpu, RING(RB_RPTR), RING(RB_RPTR_HI));
}

void sdma_6_attach(struct gpu *gpu)
{
    for (unsigned engine = 0; engine < RX7900XTX_SDMA_ENGINES; engine++)
        on_write(gpu, RING(RB_CNTL), switch_ring, engine);
}
