/* The fields have the values that AMD's runtime gives them in AqlQueue::InitScratchSRD. */
#include "daemon/worker/kfd/scratch.h"

#include <assert.h>
#include <sys/param.h>

enum {
    GFX10 = 100000,
    GFX11 = 110000,
    WAVES_FIELD_MAX = 4095,
    WAVE_SIZE_SHIFT = 12,
    WANTS_SCRATCH = 0x1 | 0x400, /* for waves of 64 and of 32 */

    /* The last word of a buffer descriptor: 32-bit words in their own order, one column for each work-item. */
    EVERY_DESCRIPTOR = 4 | 5 << 3 | 6 << 6 | 7 << 9 | 1 << 23,
    GFX9_DESCRIPTOR = EVERY_DESCRIPTOR | 4 << 12 | 4 << 15 | 1 << 19 | 3 << 21,
    GFX11_DESCRIPTOR = EVERY_DESCRIPTOR | 20 << 12 | 2 << 28,
    GFX10_DESCRIPTOR = GFX11_DESCRIPTOR | 1 << 24,
};

static uint32_t granule_of(const struct compute_shape *shape)
{
    return shape->gfx_target_version < GFX11 ? 1024 : 256;
}

static uint32_t waves_of_largest_workgroup(const struct compute_shape *shape)
{
    return AQL_WORKGROUP_MAX / (shape->gfx_target_version < GFX10 ? 64U : 32U);
}

struct scratch_layout scratch_plan(const struct compute_shape *shape, uint32_t wave_size, uint64_t budget)
{
    assert(wave_size > 0 && wave_size <= SCRATCH_WAVE_MAX && shape->engines >= shape->xccs);

    struct scratch_layout layout = {.wave_size = roundup(wave_size, granule_of(shape))};
    uint32_t engines_per_xcc = shape->engines / shape->xccs;
    uint64_t row = (uint64_t)layout.wave_size * shape->engines;
    uint64_t least = waves_of_largest_workgroup(shape);
    uint64_t waves = (uint64_t)howmany(shape->cus, shape->engines) * shape->scratch_slots_per_cu;

    waves = MIN(waves, budget / row);
    waves = MIN(waves, WAVES_FIELD_MAX / engines_per_xcc);
    /* A descriptor spans less than 4 GiB. */
    waves = MIN(waves, UINT32_MAX / (row / shape->xccs));
    layout.waves_per_engine = (uint32_t)MAX(waves, least);
    layout.size = row * layout.waves_per_engine;
    return layout;
}

/* Before gfx11 the count is for an XCC, and a multiple of its engines. The memory has room for every engine to be as
 * large as the largest, but the count stops at the slots that the GPU has. */
static uint32_t waves_field(const struct compute_shape *shape, const struct scratch_layout *layout)
{
    if (shape->gfx_target_version >= GFX11)
        return layout->waves_per_engine;
    uint32_t engines = shape->engines / shape->xccs;
    uint32_t most = MAX(shape->cus * shape->scratch_slots_per_cu / engines, waves_of_largest_workgroup(shape));

    return MIN(layout->waves_per_engine, most) * engines;
}

void scratch_install(struct aql_pointers *pointers, const struct compute_shape *shape,
                     const struct scratch_layout *layout, uint64_t address)
{
    uint32_t version = shape->gfx_target_version;
    uint32_t waves = waves_field(shape, layout);
    uint32_t swizzled = version < GFX11 ? 1U << 31 : 1U << 30;

    pointers->scratch_ring = waves | layout->wave_size / granule_of(shape) << WAVE_SIZE_SHIFT;
    pointers->scratch_descriptor[0] = (uint32_t)address;
    pointers->scratch_descriptor[1] = (uint16_t)(address >> 32) | swizzled;
    pointers->scratch_descriptor[2] = (uint32_t)(layout->size / shape->xccs);
    pointers->scratch_descriptor[3] = version < GFX10   ? GFX9_DESCRIPTOR
                                      : version < GFX11 ? GFX10_DESCRIPTOR
                                                        : GFX11_DESCRIPTOR;
    pointers->scratch_address = address;
    pointers->scratch_xcc_size = layout->size / shape->xccs;
    pointers->scratch_lane_size = layout->wave_size / 64;
    atomic_store(&pointers->inactive.value, 0);
}

bool scratch_is_wanted(int64_t code)
{
    return (code & WANTS_SCRATCH) != 0;
}
