/* The fields are those of SQ_WAVE_HW_ID, SQ_WAVE_HW_ID1 and SQ_WAVE_GPR_ALLOC in the driver's gc_*_sh_mask.h. */
#include "daemon/worker/scrub/coverage.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

enum {
    GFX90A = 90010,
    GFX940 = 90400,
    GFX10 = 100000,
    GFX11 = 110000,
    GFX1250 = 120500,
    SIMD_BITS = 2,
    SIMD_IDS = 1 << (4 + 8 + SIMD_BITS), /* the XCC, the engine and the unit in it, and the SIMD */
    /* Of gfx9's 50. Each wave's are followed by one for its trap handler, so the last is never a kernel's own. */
    GRANULES = 49,
    SCALARS_OF_SLOT = 108, /* with VCC */
};

struct simd_coverage {
    uint64_t scalar_blocks;
    bool whole;
};

struct place {
    uint32_t simd, vector_base;
    uint64_t scalar_blocks;
};

static uint32_t field(uint32_t word, unsigned low, unsigned width)
{
    return word >> low & ((1U << width) - 1);
}

bool scrub_shares_scalars(const struct compute_shape *shape)
{
    return shape->gfx_target_version < GFX10;
}

uint32_t scrub_lanes(const struct compute_shape *shape)
{
    return scrub_shares_scalars(shape) ? 64 : 32;
}

static uint32_t blocks_of_simd(const struct compute_shape *shape)
{
    return scrub_shares_scalars(shape) ? GRANULES : shape->waves_per_simd;
}

static uint32_t scalars_of_block(const struct compute_shape *shape)
{
    return scrub_shares_scalars(shape) ? SCRUB_GRANULE : SCALARS_OF_SLOT;
}

struct scrub_counts scrub_all_words(const struct compute_shape *shape)
{
    return (struct scrub_counts){
        .lds = (uint64_t)shape->cus * shape->lds_size / 4,
        .vectors = (uint64_t)shape->cus * shape->vector_bytes_per_cu / 4,
        .scalars = (uint64_t)shape->cus * shape->simds_per_cu * blocks_of_simd(shape) * scalars_of_block(shape),
    };
}

static struct place place_on_gfx9(const struct compute_shape *shape, const struct scrub_wave *wave)
{
    bool shows_accumulators = shape->gfx_target_version == GFX90A || shape->gfx_target_version >= GFX940;
    uint32_t base = field(wave->allocation, shows_accumulators ? 18 : 16, 6);
    uint32_t allocated = field(wave->allocation, 24, 4) + 1;
    uint32_t filled = wave->scalars / SCRUB_GRANULE;

    return (struct place){
        .simd = (field(wave->xcc, 0, 4) << 8 | field(wave->hardware_id, 8, 8)) << SIMD_BITS |
                field(wave->hardware_id, 4, SIMD_BITS),
        .vector_base = field(wave->allocation, 0, 6),
        .scalar_blocks = ((1ULL << (filled < allocated ? filled : allocated)) - 1) << base & ((1ULL << GRANULES) - 1),
    };
}

static struct place place_on_rdna(const struct compute_shape *shape, const struct scrub_wave *wave)
{
    uint32_t version = shape->gfx_target_version;
    uint32_t id = wave->hardware_id;
    uint32_t engine = version == GFX1250 ? field(wave->xcc, 16, 4) << 3 | field(wave->xcc, 0, 3) : field(id, 18, 3);

    return (struct place){
        .simd = (engine << 5 | field(id, 16, 1) << 4 | field(id, 10, 4)) << SIMD_BITS | field(id, 8, SIMD_BITS),
        .vector_base = field(wave->allocation, 0, version < GFX11 || version == GFX1250 ? 8 : 9),
        .scalar_blocks = (uint64_t)(wave->scalars == SCALARS_OF_SLOT) << field(id, 0, 5),
    };
}

static struct place place_of(const struct compute_shape *shape, const struct scrub_wave *wave)
{
    return scrub_shares_scalars(shape) ? place_on_gfx9(shape, wave) : place_on_rdna(shape, wave);
}

/* Whether the waves ran on one compute unit, each with registers of its own, and together had all of its vector
 * registers. */
static bool took_whole_unit(const struct compute_shape *shape, const struct scrub_wave *waves, uint32_t count)
{
    uint64_t bytes = 0;
    uint32_t simds = 0;

    for (uint32_t i = 0; i < count; i++) {
        struct place place = place_of(shape, &waves[i]);

        for (uint32_t j = 0; j < i; j++) {
            struct place other = place_of(shape, &waves[j]);
            if (other.simd >> SIMD_BITS != place.simd >> SIMD_BITS ||
                (other.simd == place.simd && other.vector_base == place.vector_base))
                return false;
        }
        simds |= 1U << field(place.simd, 0, SIMD_BITS);
        bytes += 4ULL * waves[i].vectors * scrub_lanes(shape);
    }
    return bytes == shape->vector_bytes_per_cu && (uint32_t)__builtin_popcount(simds) == shape->simds_per_cu;
}

int scrub_coverage_open(struct scrub_coverage *coverage, const struct compute_shape *shape, struct error *error)
{
    *coverage = (struct scrub_coverage){.shape = shape, .simds = calloc(SIMD_IDS, sizeof(*coverage->simds))};
    return coverage->simds ? 0 : error_set(error, -ENOMEM, "out of memory");
}

void scrub_coverage_add(struct scrub_coverage *coverage, const struct scrub_wave *waves, uint32_t count)
{
    const struct compute_shape *shape = coverage->shape;
    bool whole = count * scrub_lanes(shape) == SCRUB_UNIT_ITEMS && took_whole_unit(shape, waves, count);

    for (uint32_t i = 0; i < count; i++) {
        struct place place = place_of(shape, &waves[i]);
        assert(place.simd < SIMD_IDS);
        struct simd_coverage *simd = &coverage->simds[place.simd];

        coverage->whole_simds += whole && !simd->whole;
        coverage->scalar_blocks += (uint32_t)__builtin_popcountll(place.scalar_blocks & ~simd->scalar_blocks);
        simd->whole |= whole;
        simd->scalar_blocks |= place.scalar_blocks;
    }
}

bool scrub_coverage_is_full(const struct scrub_coverage *coverage)
{
    uint32_t simds = coverage->shape->cus * coverage->shape->simds_per_cu;

    return coverage->whole_simds == simds && coverage->scalar_blocks == simds * blocks_of_simd(coverage->shape);
}

int scrub_coverage_check(const struct scrub_coverage *coverage, struct error *error)
{
    const struct compute_shape *shape = coverage->shape;
    uint32_t blocks = shape->cus * shape->simds_per_cu * blocks_of_simd(shape);

    if (scrub_coverage_is_full(coverage))
        return 0;
    return error_set(error, -EAGAIN,
                     "the shader reached the LDS and vector registers of %u of %u compute units, and %u of %u scalar "
                     "registers",
                     coverage->whole_simds / shape->simds_per_cu, shape->cus,
                     coverage->scalar_blocks * scalars_of_block(shape), blocks * scalars_of_block(shape));
}

void scrub_coverage_close(struct scrub_coverage *coverage)
{
    free(coverage->simds);
    coverage->simds = NULL;
}
