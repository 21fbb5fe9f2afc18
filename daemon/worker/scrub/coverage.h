/* Tracks which of a GPU's LDS and registers the scrub shader has reached, from the hardware ids that its waves report.
 * A launch does not choose where its waves run, so only these reports show that a scrub was complete. */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"
#include "daemon/worker/shaders/scrub_abi.h"
#include "proto/scrub_command.h"

struct scrub_coverage {
    const struct compute_shape *shape;
    struct simd_coverage *simds; /* by their ids */
    uint32_t whole_simds;        /* whose vector registers were all taken, with their compute unit's LDS */
    uint32_t scalar_blocks;      /* granules on gfx9, wave slots later */
};

/* Whether a SIMD's waves are given their scalar registers from one file, as on gfx9, and not a fixed set each. */
bool scrub_shares_scalars(const struct compute_shape *shape);

uint32_t scrub_lanes(const struct compute_shape *shape);

/* The number of 32-bit words of each kind that a kernel can write on this GPU. */
struct scrub_counts scrub_all_words(const struct compute_shape *shape);

int scrub_coverage_open(struct scrub_coverage *coverage, const struct compute_shape *shape, struct error *error);

/* Adds the reports of one workgroup that has ended. */
void scrub_coverage_add(struct scrub_coverage *coverage, const struct scrub_wave *waves, uint32_t count);

bool scrub_coverage_is_full(const struct scrub_coverage *coverage);

/* -EAGAIN, with the counts, while anything is missing. */
int scrub_coverage_check(const struct scrub_coverage *coverage, struct error *error);

void scrub_coverage_close(struct scrub_coverage *coverage);
