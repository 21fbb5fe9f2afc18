/* The registers of each XCC: its shape, its clock, and its slots for compute queues (HQDs). */
#include "mi300x.h"
#include "tests/emulator/log.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "gc/gc_9_4_3_offset.h"
#include "gc/gc_9_4_3_sh_mask.h"

#define GC(name) REGISTER(gpu, GC, xcc, name)

/* A packet names its own XCC's registers as if that were the first (gfx_v9_4_3_normalize_xcc_reg_offset). */
uint64_t gc_9_4_3_register_of(const struct queue *queue, uint32_t number)
{
    bool of_xcc = (number >= 0x2000 && number < 0x3400) || (number >= 0xa000 && number < 0x10000);

    return of_xcc ? number + queue->xcc * DIE_STRIDE : number;
}

static uint32_t read_fused_off_units(struct gpu *gpu, unsigned xcc)
{
    unsigned engine = GET_FIELD(*register_at(gpu, GC(GRBM_GFX_INDEX)), GRBM_GFX_INDEX, SE_INDEX);
    unsigned units = gpu->chip->layout.compute_units[engine % SHADER_MOST_ENGINES][0];

    return WITH_FIELD(CC_GC_SHADER_ARRAY_CONFIG, INACTIVE_CUS, UINT32_MAX << units);
}

static uint32_t read_partition(struct gpu *gpu, unsigned xcc)
{
    return WITH_FIELD(CP_HYP_XCP_CTL, NUM_XCC_IN_XCP, gpu->partition_xccs) |
           WITH_FIELD(CP_HYP_XCP_CTL, VIRTUAL_XCC_ID, xcc % gpu->partition_xccs);
}

static void capture_clock(struct gpu *gpu, unsigned xcc, uint32_t)
{
    uint64_t now = gpu_clock();

    *register_at(gpu, GC(RLC_GPU_CLOCK_COUNT_LSB)) = now;
    *register_at(gpu, GC(RLC_GPU_CLOCK_COUNT_MSB)) = now >> 32;
}

/* The CP_HQD_ registers are those of the slot that soc15_grbm_select has chosen. */
static unsigned selected_hqd(struct gpu *gpu, unsigned xcc)
{
    uint32_t choice = *register_at(gpu, GC(GRBM_GFX_CNTL));

    return hqd_id(GET_FIELD(choice, GRBM_GFX_CNTL, MEID), GET_FIELD(choice, GRBM_GFX_CNTL, PIPEID),
                  GET_FIELD(choice, GRBM_GFX_CNTL, QUEUEID));
}

static struct queue *selected_queue(struct gpu *gpu, unsigned xcc)
{
    return hqd_queue(gpu, xcc, selected_hqd(gpu, xcc));
}

static uint32_t read_active(struct gpu *gpu, unsigned xcc)
{
    return selected_queue(gpu, xcc) != NULL;
}

static uint64_t selected_base(struct gpu *gpu, unsigned xcc)
{
    const struct queue *queue = selected_queue(gpu, xcc);

    return queue ? queue->base >> 8 : 0;
}

static uint32_t read_base_low(struct gpu *gpu, unsigned xcc)
{
    return selected_base(gpu, xcc);
}

static uint32_t read_base_high(struct gpu *gpu, unsigned xcc)
{
    return selected_base(gpu, xcc) >> 32;
}

/* A process's queue is still in its slot only because it has refused this once already. */
static void dequeue(struct gpu *gpu, unsigned xcc, uint32_t request)
{
    struct queue *queue = selected_queue(gpu, xcc);

    if (request && queue && !queue->user)
        queue_unmap(queue);
}

/* Only the KIQ is started through registers. It maps the others. */
static void write_active(struct gpu *gpu, unsigned xcc, uint32_t active)
{
    uint32_t control = *register_at(gpu, GC(CP_HQD_PQ_DOORBELL_CONTROL));

    dequeue(gpu, xcc, true);
    if (!active)
        return;
    struct queue *kiq = queue_map(gpu, GET_FIELD(control, CP_HQD_PQ_DOORBELL_CONTROL, DOORBELL_OFFSET));
    kiq->xcc = xcc;
    kiq->ring_id = selected_hqd(gpu, xcc);
    hqd_load(kiq, register_pair(gpu, GC(CP_MQD_BASE_ADDR), GC(CP_MQD_BASE_ADDR_HI)));
}

/* kgd_gfx_v9_hqd_reset */
static void reset_queue(struct gpu *gpu, unsigned xcc, uint32_t)
{
    struct queue *queue = selected_queue(gpu, xcc);

    if (!queue)
        return;
    log_queue(queue, "queue_reset");
    if (queue->dispatch)
        dispatch_free(queue->dispatch);
    queue_unmap(queue);
}

/* For kgd_gfx_v9_get_cu_occupancy: processes' queues that have waves take the pipes' last slots, in order. */
static const struct queue *queue_with_waves(struct gpu *gpu, unsigned xcc, unsigned pipe)
{
    FOR_EACH_QUEUE(queue, gpu)
        if (queue->user && queue->xcc == xcc && queue->dispatch && !queue->stopped && !queue->unmapped && pipe-- == 0)
            return queue;
    return NULL;
}

static const struct queue *selected_queue_with_waves(struct gpu *gpu, unsigned xcc)
{
    unsigned pipe = GET_FIELD(*register_at(gpu, GC(GRBM_GFX_CNTL)), GRBM_GFX_CNTL, PIPEID);

    return selected_hqd(gpu, xcc) == hqd_id(1, pipe, LAST_HQD) ? queue_with_waves(gpu, xcc, pipe) : NULL;
}

static uint32_t read_slots_with_waves(struct gpu *gpu, unsigned xcc)
{
    uint32_t slots = 0;

    for (unsigned pipe = 0; pipe < PIPES && queue_with_waves(gpu, xcc, pipe); pipe++)
        slots |= 1U << (pipe * (LAST_HQD + 1) + LAST_HQD);
    return slots;
}

static uint32_t read_wave_count(struct gpu *gpu, unsigned xcc)
{
    return selected_queue_with_waves(gpu, xcc) != NULL;
}

static uint32_t read_doorbell_control(struct gpu *gpu, unsigned xcc)
{
    const struct queue *queue = selected_queue_with_waves(gpu, xcc);

    return queue ? WITH_FIELD(CP_HQD_PQ_DOORBELL_CONTROL, DOORBELL_OFFSET, queue->doorbell)
                 : *register_at(gpu, GC(CP_HQD_PQ_DOORBELL_CONTROL));
}

void gc_9_4_3_attach(struct gpu *gpu)
{
    for (unsigned xcc = 0; xcc < MI300X_XCCS; xcc++) {
        register_constant(gpu, GC(RLC_SAFE_MODE), 0); /* its command is done at once */
        on_read(gpu, GC(CC_GC_SHADER_ARRAY_CONFIG), read_fused_off_units, xcc);
        on_read(gpu, GC(CP_HYP_XCP_CTL), read_partition, xcc);
        on_write(gpu, GC(RLC_CAPTURE_GPU_CLOCK_COUNT), capture_clock, xcc);
        on_read(gpu, GC(CP_HQD_ACTIVE), read_active, xcc);
        on_write(gpu, GC(CP_HQD_ACTIVE), write_active, xcc);
        on_read(gpu, GC(CP_HQD_PQ_BASE), read_base_low, xcc);
        on_read(gpu, GC(CP_HQD_PQ_BASE_HI), read_base_high, xcc);
        on_write(gpu, GC(CP_HQD_DEQUEUE_REQUEST), dequeue, xcc);
        on_write(gpu, GC(SPI_COMPUTE_QUEUE_RESET), reset_queue, xcc);
        on_read(gpu, GC(SPI_CSQ_WF_ACTIVE_STATUS), read_slots_with_waves, xcc);
        on_read(gpu, GC(SPI_CSQ_WF_ACTIVE_COUNT_0) + LAST_HQD, read_wave_count, xcc);
        on_read(gpu, GC(CP_HQD_PQ_DOORBELL_CONTROL), read_doorbell_control, xcc);
    }
}
