/* LDS and register files, which outlast every dispatch, and the ids by which a wave knows its share of them. */
#include <stdlib.h>
#include <string.h>

#include "shader.h"

enum hardware_register {
    HW_ID = 4,
    GPR_ALLOC = 5,
    LDS_ALLOC = 6,
    XCC_ID = 20,
    HW_ID1 = 23,
    HW_ID2 = 24,
    IB_STS2 = 28,
};

static const struct shape shapes[ISAS] = {
    [GFX900] = {GFX9, 1, 64 << 10, 512, 10, 256 * 64, 4 * 64, 800},
    [GFX908] = {GFX9, 1, 64 << 10, 512, 10, 512 * 64, 8 * 64, 800},
    [GFX90A] = {GFX9, 1, 64 << 10, 512, 8, 512 * 64, 8 * 64, 800},
    [GFX942] = {GFX9, 1, 64 << 10, 512, 8, 512 * 64, 8 * 64, 800},
    [GFX950] = {GFX9, 1, 160 << 10, 1280, 8, 512 * 64, 8 * 64, 800},
    [GFX1010] = {GFX10, 2, 128 << 10, 512, 20, 1024 * 32, 8 * 32, 20 * 128},
    [GFX1030] = {GFX10, 2, 128 << 10, 1024, 16, 1024 * 32, 16 * 32, 16 * 128},
    [GFX1100] = {GFX11, 2, 128 << 10, 1024, 16, 1536 * 32, 24 * 32, 16 * 128},
    [GFX1102] = {GFX11, 2, 128 << 10, 1024, 16, 1024 * 32, 16 * 32, 16 * 128},
    [GFX1200] = {GFX12, 2, 128 << 10, 1024, 16, 1536 * 32, 24 * 32, 16 * 128},
    [GFX1250] = {GFX12, 1, 320 << 10, 2048, 16, 1024 * 32, 16 * 32, 16 * 128},
};

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ?: 1, size);

    if (!memory)
        abort();
    return memory;
}

/* An engine's units alternate between its arrays, which is the order in which they get work. */
static void build_engine(struct shader_chip *chip, unsigned xcc, unsigned number, struct unit *units)
{
    const unsigned *sizes = chip->layout.compute_units[number];
    struct engine *engine = &chip->engines[xcc][number];

    engine->units = units;
    for (unsigned index = 0, before = 0;; index++, before = engine->unit_count) {
        for (unsigned array = 0; array < chip->layout.arrays_per_engine; array++)
            if (index < sizes[array] / chip->shape->compute_units)
                units[engine->unit_count++] =
                    (struct unit){.xcc = xcc, .engine = number, .array = array, .index = index};
        if (engine->unit_count == before)
            return;
    }
}

struct shader_chip *shader_chip_new(const struct shader_layout *layout)
{
    struct shader_chip *chip = allocate(1, sizeof(*chip));

    chip->layout = *layout;
    chip->shape = &shapes[layout->isa];
    for (unsigned engine = 0; engine < layout->engines; engine++)
        for (unsigned array = 0; array < layout->arrays_per_engine; array++)
            chip->units_per_xcc += layout->compute_units[engine][array] / chip->shape->compute_units;
    struct unit *next = chip->units = allocate((size_t)layout->xccs * chip->units_per_xcc, sizeof(*chip->units));
    for (unsigned xcc = 0; xcc < layout->xccs; xcc++)
        for (unsigned engine = 0; engine < layout->engines; engine++) {
            build_engine(chip, xcc, engine, next);
            next += chip->engines[xcc][engine].unit_count;
        }
    return chip;
}

void shader_chip_free(struct shader_chip *chip)
{
    if (!chip)
        return;
    for (unsigned i = 0; i < chip->layout.xccs * chip->units_per_xcc; i++)
        free(chip->units[i].lds);
    free(chip->units);
    free(chip);
}

/* One allocation holds the LDS and then each SIMD's files. */
void chip_use(const struct shader_chip *chip, struct unit *unit)
{
    const struct shape *shape = chip->shape;
    size_t simd_words = shape->vgpr_words + shape->sgprs;

    unit->used = true;
    if (unit->lds)
        return;
    unit->lds = allocate(shape->lds_bytes + SIMDS * simd_words * sizeof(uint32_t), 1);
    for (unsigned i = 0; i < SIMDS; i++) {
        unit->simds[i].vgprs = (uint32_t *)(unit->lds + shape->lds_bytes) + i * simd_words;
        unit->simds[i].sgprs = unit->simds[i].vgprs + shape->vgpr_words;
    }
}

/* Returns whether every granule was free. */
static bool zero_free_granules(void *file, size_t bytes, size_t granule_bytes, const struct pool *pool)
{
    bool all = true;

    for (size_t i = 0; i < bytes / granule_bytes; i++)
        if (pool->taken[i])
            all = false;
        else
            memset((uint8_t *)file + i * granule_bytes, 0, granule_bytes);
    return all;
}

static bool clean_unit(struct unit *unit, const struct shape *shape)
{
    const size_t word = sizeof(uint32_t);
    bool all = zero_free_granules(unit->lds, shape->lds_bytes, shape->lds_granule, &unit->lds_pool);

    for (struct simd *simd = unit->simds; simd < unit->simds + SIMDS; simd++) {
        all &= zero_free_granules(simd->vgprs, shape->vgpr_words * word, shape->vgpr_granule * word, &simd->vgpr_pool);
        all &= zero_free_granules(simd->sgprs, shape->sgprs * word, SGPR_GRANULE * word, &simd->sgpr_pool);
    }
    return all;
}

bool shader_chip_clean(struct shader_chip *chip, unsigned xcc)
{
    struct unit *units = chip->units + (size_t)xcc * chip->units_per_xcc;
    bool all = true;

    for (struct unit *unit = units; unit < units + chip->units_per_xcc; unit++) {
        unit->used = unit->used && !clean_unit(unit, chip->shape);
        all &= !unit->used;
    }
    return all;
}

/* The fields are those of gc_9_0_sh_mask.h, gc_9_4_2_sh_mask.h and gc_9_4_3_sh_mask.h. */
static bool gfx9_register(const struct wave *wave, unsigned id, uint32_t *value)
{
    const struct group *group = wave->group;
    const struct unit *unit = group->unit;
    enum isa isa = wave->job->isa;
    uint32_t scalar_size = (wave->job->kernel.sgprs / SGPR_GRANULE - 1) << 24;

    if (id == HW_ID)
        *value = wave->slot.first | wave->simd << 4 | unit->index << 8 | unit->array << 12 | unit->engine << 13 |
                 (group->slot.first & 15) << 16 | (wave->job->order.queue_id & 7) << 24 | 1U << 30;
    else if (id == XCC_ID && (isa == GFX942 || isa == GFX950))
        *value = unit->xcc;
    else if (id == GPR_ALLOC && (isa == GFX900 || isa == GFX908))
        *value =
            wave->vgpr_range.first | (wave->vgpr_range.count - 1) << 8 | wave->sgpr_range.first << 16 | scalar_size;
    else if (id == GPR_ALLOC)
        *value = wave->vgpr_range.first | (wave->vgpr_range.count - 1) << 6 |
                 (wave->job->kernel.first_agpr / 4 - 1) << 12 | wave->sgpr_range.first << 18 | scalar_size;
    else
        return false;
    return true;
}

/* The fields are those of gc_10_1_0_sh_mask.h, gc_11_0_0_sh_mask.h and gc_12_1_0_sh_mask.h. */
static bool later_register(const struct wave *wave, unsigned id, uint32_t *value)
{
    const struct job *job = wave->job;
    const struct unit *unit = wave->group->unit;

    if (id == HW_ID1)
        *value = wave->slot.first | wave->simd << 8 | unit->index << 10 | unit->array << 16 |
                 (job->isa == GFX1250 ? 0 : unit->engine << 18);
    else if (id == HW_ID2)
        *value = (job->order.queue_id & 15) | 1 << 8 | (wave->group->slot.first & 31) << 16;
    else if (id == GPR_ALLOC)
        *value = wave->vgpr_range.first * job->chip->shape->vgpr_granule / (4 * 32) |
                 (job->kernel.vgprs / 4 - 1) << (job->generation == GFX10 ? 8 : 12);
    else if (id == IB_STS2 && job->isa == GFX1250)
        *value = 0; /* no workgroup is part of a cluster */
    else
        return false;
    return true;
}

bool chip_register(const struct wave *wave, unsigned id, uint32_t *value)
{
    struct range lds = wave->group->lds_range;
    unsigned granule = wave->job->chip->shape->lds_granule;

    if (id != LDS_ALLOC || wave->job->isa >= MAIN_ISAS)
        return (wave->job->generation == GFX9 ? gfx9_register : later_register)(wave, id, value);
    *value = lds.first * granule / 256 | lds.count * granule / 256 << 12;
    return true;
}
