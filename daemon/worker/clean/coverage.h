/* Which of a GPU's LDS and registers a sweep has reached, by the ids that its waves read from the hardware. */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"
#include "daemon/worker/shaders/scrub_abi.h"
#include "proto/scrub_command.h"

struct sweep_coverage {
    const struct compute_shape *shape;
    struct simd_coverage *simds; /* by their ids */
    uint32_t whole_simds;        /* whose vector registers were all taken, with their compute unit's LDS */
    uint32_t scalar_blocks;      /* granules on gfx9, wave slots later */
};

/* Whether a SIMD's waves are given their scalar registers from one file, as on gfx9, and not a fixed set each. */
bool sweep_shares_scalars(const struct compute_shape *shape);

uint32_t sweep_lanes(const struct compute_shape *shape);

/* All that a kernel can write. */
struct scrub_counts sweep_all_words(const struct compute_shape *shape);

int sweep_coverage_open(struct sweep_coverage *coverage, const struct compute_shape *shape, struct error *error);

/* Adds the reports of one workgroup that has ended. */
void sweep_coverage_add(struct sweep_coverage *coverage, const struct sweep_wave *waves, uint32_t count);

bool sweep_coverage_is_full(const struct sweep_coverage *coverage);

/* -EAGAIN, with the counts, while anything is missing. */
int sweep_coverage_check(const struct sweep_coverage *coverage, struct error *error);

void sweep_coverage_close(struct sweep_coverage *coverage);
