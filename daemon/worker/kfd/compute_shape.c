/* The sizes follow kfd_queue_ctx_save_restore_size() in the driver. */
#include "daemon/worker/kfd/compute_shape.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    GFX900 = 90000,
    GFX908 = 90008,
    GFX90A = 90010,
    GFX940 = 90400,
    GFX950 = 90500,
    GFX10 = 100000,
    GFX11 = 110000,
    GFX1151 = 110501,
    GFX12_1 = 120100,
    GFX1250 = 120500,

    LDS_PER_CU = 0x10000,
    SCALAR_STATE_PER_CU = 0x4000 + 0x1000, /* scalar and hardware registers */
    GFX1250_SCALAR_STATE_PER_CU = 0x8000 + 0x8000,
    CONTROL_STACK_FIXED = 40 + 8, /* the area's header, and the stack's end */
    GFX10_CONTROL_STACK_MAX = 0x7000,
    DEBUG_PER_WAVE = 32,
    EOP_SIZE = 4096,
    CAPABILITY_SRAM_ECC = 0x04000000,
};

static uint32_t property(const struct topology_node *node, const char *name, uint32_t otherwise)
{
    uint32_t value = (uint32_t)topology_value(node, name);

    return value != 0 ? value : otherwise;
}

static bool is_supported(uint32_t version)
{
    return (version >= GFX900 && version < GFX12_1) || version == GFX1250;
}

static uint32_t vector_registers_per_cu(uint32_t version)
{
    if (version == GFX908 || version == GFX90A || (version >= GFX940 && version <= GFX950) || version == GFX1250)
        return 0x80000;
    bool large = version == 110000 || version == 110001 || version == 110501 || version == 120000 || version == 120001;
    return large ? 0x60000 : 0x40000;
}

/* For one XCC. sysfs multiplies array_count by the number of XCCs, which the driver's own formula does not. */
static uint32_t most_waves(const struct compute_shape *shape, const struct topology_node *node)
{
    uint32_t cus = shape->cus / shape->xccs;
    uint32_t engines = property(node, "array_count", 0) / shape->xccs / property(node, "simd_arrays_per_engine", 1);

    if (shape->gfx_target_version < GFX10)
        return MIN(40 * cus, 512 * engines);
    return (shape->gfx_target_version == GFX1250 ? 64 : 32) * cus;
}

static void size_save_area(struct compute_shape *shape, const struct topology_node *node)
{
    uint32_t version = shape->gfx_target_version;
    uint64_t page = (uint64_t)getpagesize();
    uint64_t waves = most_waves(shape, node);
    uint64_t per_cu = vector_registers_per_cu(version) +
                      (version == GFX1250 ? GFX1250_SCALAR_STATE_PER_CU : SCALAR_STATE_PER_CU) +
                      (version == GFX950 || version == GFX1250 ? shape->lds_size : LDS_PER_CU);
    uint32_t stack = (uint32_t)roundup(CONTROL_STACK_FIXED + waves * (version < GFX10 ? 8 : 12), page);

    if (version >= GFX10 && version < GFX11)
        stack = MIN(stack, GFX10_CONTROL_STACK_MAX);
    /* Newer drivers show their own figures, which differ between versions for some GPUs. */
    shape->control_stack_size = property(node, "ctl_stack_size", stack);
    shape->context_size =
        property(node, "cwsr_size", stack + (uint32_t)roundup(per_cu * (shape->cus / shape->xccs), page));
    shape->driver_may_differ = version == GFX1151 && property(node, "cwsr_size", 0) == 0;
    shape->debug_size = (uint32_t)roundup(waves * DEBUG_PER_WAVE, UINT64_C(64));
    shape->save_area_size = roundup(((uint64_t)shape->context_size + shape->debug_size) * shape->xccs, page);
}

int compute_shape_read(struct compute_shape *shape, const struct topology_node *node, struct error *error)
{
    uint32_t version = node->gfx_target_version;
    uint32_t xccs = property(node, "num_xcc", 1);

    *shape = (struct compute_shape){.gfx_target_version = version};
    TEXT_FORMAT(shape->target, "gfx%u%x%x", version / 10000, version / 100 % 100, version % 100);
    if (!is_supported(version))
        return error_set(error, -EOPNOTSUPP, "kernels need a GPU from gfx900 to gfx1250, not %s", shape->target);
    shape->simds_per_cu = property(node, "simd_per_cu", 0);
    shape->cus = shape->simds_per_cu > 0 ? node->simd_count / shape->simds_per_cu : 0;
    shape->waves_per_simd = property(node, "max_waves_per_simd", 0);
    shape->vector_bytes_per_cu = vector_registers_per_cu(version);
    shape->lds_size = property(node, "lds_size_in_kb", 0) * 1024;
    shape->sram_ecc = (property(node, "capability", 0) & CAPABILITY_SRAM_ECC) != 0;
    if (shape->cus < xccs || shape->waves_per_simd == 0 || shape->lds_size == 0)
        return error_set(error, -EOPNOTSUPP, "KFD's topology does not describe the compute units of this %s",
                         shape->target);
    shape->xccs = xccs;
    shape->engines = MAX(property(node, "array_count", 0) / property(node, "simd_arrays_per_engine", 1), xccs);
    shape->scratch_slots_per_cu = property(node, "max_slots_scratch_cu", 0);
    shape->wave_size = property(node, "wave_front_size", 0);
    /* As in AMD's runtime, whose AQL queues on gfx94x have none. */
    shape->eop_size = version >= GFX940 && version < GFX950 ? 0 : EOP_SIZE;
    size_save_area(shape, node);
    return 0;
}
