#include "client/cli/lease/detach.h"

#include "client/cli/jobs/submit.h"
#include "client/output/output.h"

#include <inttypes.h>

_Static_assert((int)GPUVALET_POWER_PEAK == (int)WIRE__POWER_LEVEL__POWER_PEAK,
               "power levels cross the wire as they are");

int run_detached(const struct lease_options *options, char *const *command)
{
    Wire__Acquire acquire = WIRE__ACQUIRE__INIT;
    const char *run_options[3] = {NULL};
    size_t count = 0;

    acquire.has_count = options->count > 0;
    acquire.count = options->count;
    acquire.n_gpus = options->gpu_count;
    acquire.gpus = options->gpus;
    acquire.has_min_vram_bytes = options->min_vram_bytes > 0;
    acquire.min_vram_bytes = options->min_vram_bytes;
    acquire.target = options->target;
    acquire.has_wait_ms = options->has_wait;
    acquire.wait_ms = options->wait_ms;
    acquire.has_duration_ms = options->duration_ms > 0;
    acquire.duration_ms = options->duration_ms;
    acquire.has_power = options->power != GPUVALET_POWER_NONE;
    acquire.power = (Wire__PowerLevel)options->power;
    acquire.has_shared = acquire.shared = options->shared;
    acquire.has_shared_memory = acquire.shared_memory = options->shared_memory;
    acquire.note = (char *)options->note;

    /* These two also change the command's environment. */
    if (options->shared_memory)
        run_options[count++] = "--shared-memory";
    if (options->align)
        run_options[count++] =
            options->align_threshold ? format("--align-2m=%" PRIu64 "B", options->align_threshold) : "--align-2m=0";
    return job_submit(&acquire, run_options, command);
}
