/* Runs the sweep shader over all of a GPU or partition: the scrub and the canary. */
#pragma once

#include "daemon/worker/kfd/kfd.h"
#include "proto/scrub_command.h"

struct sweep_result {
    struct scrub_counts found, all;
};

/* At least half of each of LDS, vector registers and scalar registers. */
bool sweep_found_most(const struct sweep_result *result);

/* After events_open. `pattern` is the canary's, and a search zeroes what it has looked at. -EAGAIN when the hardware's
 * ids show that it missed something; what it found then still counts. runner_open's errors where it cannot run at all.
 */
int sweep_run(struct kfd_gpu *gpu, enum scrub_command mode, uint32_t pattern, struct sweep_result *result,
              struct error *error);
