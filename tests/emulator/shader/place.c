/* The places that workgroups and waves get in an engine's LDS and register files. */
#include <string.h>

#include "shader.h"

#define GROUP_SLOTS 32

/* Where in a unit a workgroup may go. */
struct place {
    struct unit *unit;
    unsigned simd_mask;
    struct range lds;
};

static unsigned round_up(unsigned value, unsigned granule)
{
    return (value + granule - 1) / granule * granule;
}

void place_round_up(const struct job *job, struct kernel *kernel)
{
    kernel->vgprs = round_up(kernel->vgprs, job->chip->shape->vgpr_granule / kernel->lanes);
    kernel->sgprs = round_up(kernel->sgprs, SGPR_GRANULE);
    kernel->lds_bytes = round_up(kernel->lds_bytes, job->chip->shape->lds_granule);
}

static unsigned places_per_unit(const struct job *job)
{
    return job->kernel.whole_wgp ? 1 : job->chip->shape->compute_units;
}

/* Whether a workgroup would fit if nothing else ran. */
bool place_exists(const struct job *job, unsigned waves)
{
    const struct shape *shape = job->chip->shape;
    const struct kernel *kernel = &job->kernel;
    unsigned simds = SIMDS / places_per_unit(job), each = round_up(waves, simds) / simds;

    return each <= shape->slots && each * kernel->vgprs * kernel->lanes <= shape->vgpr_words &&
           each * (kernel->sgprs + TRAP_SGPRS) <= shape->sgprs;
}

/* The first free run within the bounds. */
static bool take(struct pool *pool, struct range bounds, unsigned count, struct range *range)
{
    unsigned first = bounds.first;

    for (unsigned i = first; i < first + count; i++) {
        if (i >= bounds.first + bounds.count)
            return false;
        if (pool->taken[i])
            first = i + 1;
    }
    memset(pool->taken + first, true, count);
    *range = (struct range){first, count};
    return true;
}

static void give_back(struct pool *pool, struct range *range)
{
    memset(pool->taken + range->first, false, range->count);
    range->count = 0;
}

void place_vacate_wave(struct wave *wave)
{
    struct simd *simd = &wave->group->unit->simds[wave->simd];

    give_back(&simd->slots, &wave->slot);
    give_back(&simd->vgpr_pool, &wave->vgpr_range);
    give_back(&simd->sgpr_pool, &wave->sgpr_range);
}

void place_vacate(struct group *group)
{
    for (unsigned i = 0; i < group->wave_count; i++)
        place_vacate_wave(&group->waves[i]);
    give_back(&group->unit->lds_pool, &group->lds_range);
    give_back(&group->unit->group_slots, &group->slot);
    group->unit = NULL;
}

static bool place_on_simd(struct wave *wave, unsigned index)
{
    const struct shape *shape = wave->job->chip->shape;
    const struct kernel *kernel = &wave->job->kernel;
    struct simd *simd = &wave->group->unit->simds[index];

    wave->simd = index;
    if (!take(&simd->slots, (struct range){0, shape->slots}, 1, &wave->slot) ||
        !take(&simd->vgpr_pool, (struct range){0, shape->vgpr_words / shape->vgpr_granule},
              kernel->vgprs * kernel->lanes / shape->vgpr_granule, &wave->vgpr_range) ||
        !take(&simd->sgpr_pool, (struct range){0, shape->sgprs / SGPR_GRANULE},
              (kernel->sgprs + TRAP_SGPRS) / SGPR_GRANULE, &wave->sgpr_range)) {
        place_vacate_wave(wave);
        return false;
    }
    wave->vgprs = simd->vgprs + wave->vgpr_range.first * shape->vgpr_granule;
    wave->sgprs = simd->sgprs + wave->sgpr_range.first * SGPR_GRANULE;
    return true;
}

static unsigned resident_waves(const struct simd *simd)
{
    unsigned count = 0;

    for (unsigned i = 0; i < MOST_SLOTS; i++)
        count += simd->slots.taken[i];
    return count;
}

/* On the emptiest SIMD that has room. */
static bool place_wave(struct wave *wave, unsigned simd_mask)
{
    const struct simd *simds = wave->group->unit->simds;

    while (simd_mask) {
        unsigned best = __builtin_ctz(simd_mask);

        for (unsigned i = best + 1; i < SIMDS; i++)
            if ((simd_mask >> i & 1) && resident_waves(&simds[i]) < resident_waves(&simds[best]))
                best = i;
        if (place_on_simd(wave, best))
            return true;
        simd_mask &= ~(1U << best);
    }
    return false;
}

static bool place_in_unit(const struct job *job, struct group *group, struct place place)
{
    struct unit *unit = group->unit = place.unit;
    bool fits =
        take(&unit->group_slots, (struct range){0, GROUP_SLOTS * job->chip->shape->compute_units}, 1, &group->slot) &&
        take(&unit->lds_pool, place.lds, job->kernel.lds_bytes / job->chip->shape->lds_granule, &group->lds_range);

    if (fits)
        chip_use(job->chip, unit);
    for (unsigned i = 0; fits && i < group->wave_count; i++)
        fits = group->waves[i].ended || place_wave(&group->waves[i], place.simd_mask);
    if (!fits) {
        place_vacate(group);
        return false;
    }
    group->lds = unit->lds + group->lds_range.first * job->chip->shape->lds_granule;
    return true;
}

/* In the next unit of its engine that has room. Outside WGP mode a workgroup has one compute unit: every other SIMD,
 * and half of the LDS. */
bool place_group(struct job *job, struct group *group)
{
    const struct engine *engine = &job->chip->engines[job->order.first_xcc + group->xcc][group->engine];
    unsigned *next = &job->dispatchers[group->xcc].next_place[group->engine];
    unsigned parts = places_per_unit(job), places = engine->unit_count * parts;
    unsigned granules = job->chip->shape->lds_bytes / job->chip->shape->lds_granule / parts;

    for (unsigned tries = 0; tries < places; tries++) {
        unsigned index = (*next)++ % places, part = index / engine->unit_count;
        struct place place = {
            &engine->units[index % engine->unit_count], parts == 1 ? 0xf : 0x5 << part, {part * granules, granules}};

        if (place_in_unit(job, group, place))
            return true;
    }
    return false;
}
