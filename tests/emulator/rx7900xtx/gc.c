/* The registers of the graphics and compute block: its shape, its firmware's state, and its slots for queues (HQDs). */
#include <sys/param.h>

#include "rx7900xtx.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "gc/gc_11_0_0_offset.h"
#include "gc/gc_11_0_0_sh_mask.h"

#define GC(name) REGISTER(gpu, GC, 0, name)

/* From this one on, the driver names a queue's write pointer by its address in the GART (mes_v11_0_add_hw_queue). */
#define MES_API_VERSION (2U << 12)

/* A workgroup processor is two compute units. */
static uint32_t read_fused_off_units(struct gpu *gpu, unsigned)
{
    uint32_t index = *register_at(gpu, GC(GRBM_GFX_INDEX));
    unsigned engine = GET_FIELD(index, GRBM_GFX_INDEX, SE_INDEX) % SHADER_MOST_ENGINES;
    unsigned array = GET_FIELD(index, GRBM_GFX_INDEX, SA_INDEX) % SHADER_MOST_ARRAYS;

    return WITH_FIELD(CC_GC_SHADER_ARRAY_CONFIG, INACTIVE_WGPS,
                      UINT32_MAX << gpu->chip->layout.compute_units[engine][array] / 2);
}

/* The CP_HQD_ registers are those of the slot that soc21_grbm_select has chosen. */
static unsigned selected_hqd(struct gpu *gpu)
{
    uint32_t choice = *register_at(gpu, GC(GRBM_GFX_CNTL));

    return hqd_id(GET_FIELD(choice, GRBM_GFX_CNTL, MEID), GET_FIELD(choice, GRBM_GFX_CNTL, PIPEID),
                  GET_FIELD(choice, GRBM_GFX_CNTL, QUEUEID));
}

static uint32_t read_active(struct gpu *gpu, unsigned)
{
    return hqd_queue(gpu, 0, selected_hqd(gpu)) != NULL;
}

static void dequeue(struct gpu *gpu, unsigned, uint32_t request)
{
    struct queue *queue = hqd_queue(gpu, 0, selected_hqd(gpu));

    if (request && queue && !queue->user)
        queue_drop_ring(queue);
}

/* Only the KIQ is started through registers (mes_v11_0_queue_init_register). */
static void write_active(struct gpu *gpu, unsigned, uint32_t active)
{
    uint32_t control = *register_at(gpu, GC(CP_HQD_PQ_DOORBELL_CONTROL));

    if (!active)
        return;
    struct queue *kiq = queue_map(gpu, GET_FIELD(control, CP_HQD_PQ_DOORBELL_CONTROL, DOORBELL_OFFSET));
    kiq->ring_id = selected_hqd(gpu);
    hqd_load(kiq, register_pair(gpu, GC(CP_MQD_BASE_ADDR), GC(CP_MQD_BASE_ADDR_HI)));
}

/* gfx_v11_0_ring_emit_gds_switch */
uint8_t *gc_11_gds_of(const struct queue *queue, uint64_t *size)
{
    struct gpu *gpu = queue->gpu;
    unsigned step = 2 * queue_vm(queue)->vmid;
    uint64_t base = MIN(*register_at(gpu, GC(GDS_VMID0_BASE) + step), sizeof(gpu->gds));

    *size = MIN(*register_at(gpu, GC(GDS_VMID0_SIZE) + step), sizeof(gpu->gds) - base);
    return gpu->gds + base;
}

void gc_11_attach(struct gpu *gpu)
{
    register_constant(gpu, GC(RLC_SAFE_MODE), 0); /* its command is done at once */
    register_constant(gpu, GC(RLC_RLCS_BOOTLOAD_STATUS), RLC_RLCS_BOOTLOAD_STATUS__BOOTLOAD_COMPLETE_MASK);
    register_constant(gpu, GC(CP_MES_GP3_LO), MES_API_VERSION | rx7900xtx_firmware(gpu)->mes);
    register_default(gpu, GC(GB_ADDR_CONFIG),
                     WITH_FIELD(GB_ADDR_CONFIG, NUM_PIPES, 5) | WITH_FIELD(GB_ADDR_CONFIG, NUM_PKRS, 5));
    on_read(gpu, GC(CC_GC_SHADER_ARRAY_CONFIG), read_fused_off_units, 0);
    on_read(gpu, GC(CP_HQD_ACTIVE), read_active, 0);
    on_write(gpu, GC(CP_HQD_ACTIVE), write_active, 0);
    on_write(gpu, GC(CP_HQD_DEQUEUE_REQUEST), dequeue, 0);
}
