/* The descriptors (MQDs) of graphics and SDMA queues. A compute queue's is laid out as on the MI300X. */
#include "rx7900xtx.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "gc/gc_11_0_0_sh_mask.h"
#include "v11_structs.h"

void mqd_11_load_graphics(struct queue *queue, uint64_t mqd)
{
    struct v11_gfx_mqd saved;

    kernel_read(queue->gpu, mqd, &saved, sizeof(saved));
    queue->mqd = mqd;
    queue->kind = QUEUE_PM4;
    queue->base = join(saved.cp_gfx_hqd_base, saved.cp_gfx_hqd_base_hi) << 8;
    queue->size = 8ULL << GET_FIELD(saved.cp_gfx_hqd_cntl, CP_GFX_HQD_CNTL, RB_BUFSZ);
    queue->read_at = join(saved.cp_gfx_hqd_rptr_addr, saved.cp_gfx_hqd_rptr_addr_hi);
    queue->read = queue->write = 4ULL * saved.cp_gfx_hqd_rptr;
}

void mqd_11_load_sdma(struct queue *queue, uint64_t mqd)
{
    struct v11_sdma_mqd saved;

    kernel_read(queue->gpu, mqd, &saved, sizeof(saved));
    queue->mqd = mqd;
    queue->kind = QUEUE_SDMA;
    queue->sdma_engine = saved.sdma_engine_id % RX7900XTX_SDMA_ENGINES;
    queue->base = join(saved.sdmax_rlcx_rb_base, saved.sdmax_rlcx_rb_base_hi) << 8;
    queue->size = 4ULL << GET_FIELD(saved.sdmax_rlcx_rb_cntl, SDMA0_QUEUE0_RB_CNTL, RB_SIZE);
    queue->read_at = join(saved.sdmax_rlcx_rb_rptr_addr_lo, saved.sdmax_rlcx_rb_rptr_addr_hi);
    queue->read = join(saved.sdmax_rlcx_rb_rptr, saved.sdmax_rlcx_rb_rptr_hi);
}

/* Of a process's queue. An AQL queue has its read pointer in the process's memory. */
void mqd_11_save(const struct queue *queue)
{
    uint32_t words = queue->read / 4;
    size_t offset = bits(queue->ring_id, 2, 2) == ME_GRAPHICS ? offsetof(struct v11_gfx_mqd, cp_gfx_hqd_rptr)
                                                              : offsetof(struct v11_compute_mqd, cp_hqd_pq_rptr);

    if (queue->kind == QUEUE_SDMA)
        kernel_write(queue->gpu, queue->mqd + offsetof(struct v11_sdma_mqd, sdmax_rlcx_rb_rptr), &queue->read, 8);
    if (queue->kind == QUEUE_PM4)
        kernel_write(queue->gpu, queue->mqd + offset, &words, sizeof(words));
}
