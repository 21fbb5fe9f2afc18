/* Runs the scrub shader until it has reached all LDS, vector registers and scalar registers of a GPU or partition.
 * Writing zeros is the scrub; writing a random pattern and searching for it later is the canary. */
#pragma once

#include "daemon/worker/kfd/kfd.h"
#include "proto/scrub_command.h"

struct scrub_result {
    struct scrub_counts found, all;
};

/* Whether the pattern was found in at least half of each of LDS, vector registers and scalar registers. */
bool scrub_found_most(const struct scrub_result *result);

/* Call after events_open. `pattern` is the canary's; a search zeroes what it has read. -EAGAIN when part of the GPU was
 * not reached, and the counts in `result` are then still valid. Where the shader cannot run, the errors are
 * runner_open's. */
int scrub_shader_run(struct kfd_gpu *gpu, enum scrub_command mode, uint32_t pattern, struct scrub_result *result,
                     struct error *error);
