/* The copy engines' registers, through which the kernel starts and stops its own rings. */
#include "mi300x.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "sdma/sdma_4_4_2_offset.h"
#include "sdma/sdma_4_4_2_sh_mask.h"

#define SDMA(name) REGISTER(gpu, SDMA0, engine, name)

static void switch_ring(struct gpu *gpu, unsigned engine, uint32_t control)
{
    uint32_t doorbell = GET_FIELD(*register_at(gpu, SDMA(SDMA_GFX_DOORBELL_OFFSET)), SDMA_GFX_DOORBELL_OFFSET, OFFSET);

    sdma_stop_ring(gpu, engine);
    if (!GET_FIELD(control, SDMA_GFX_RB_CNTL, RB_ENABLE))
        return;
    struct queue *ring = queue_map(gpu, doorbell);
    ring->kind = QUEUE_SDMA;
    ring->sdma_engine = engine;
    ring->xcc = engine / 2;
    ring->base = register_pair(gpu, SDMA(SDMA_GFX_RB_BASE), SDMA(SDMA_GFX_RB_BASE_HI)) << 8;
    ring->size = 4ULL << GET_FIELD(control, SDMA_GFX_RB_CNTL, RB_SIZE);
    ring->read_at = register_pair(gpu, SDMA(SDMA_GFX_RB_RPTR_ADDR_LO), SDMA(SDMA_GFX_RB_RPTR_ADDR_HI)) & ~3ULL;
    ring->read = ring->write = register_pair(gpu, SDMA(SDMA_GFX_RB_RPTR), SDMA(SDMA_GFX_RB_RPTR_HI));
}

void sdma_4_4_2_attach(struct gpu *gpu)
{
    for (unsigned engine = 0; engine < MI300X_DIES * MI300X_SDMA_PER_DIE; engine++)
        on_write(gpu, SDMA(SDMA_GFX_RB_CNTL), switch_ring, engine);
}
