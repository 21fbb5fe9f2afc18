#include "daemon/worker/scrub/job.h"

#include "daemon/worker/kfd/clear.h"
#include "daemon/worker/kfd/handles.h"
#include "daemon/worker/scrub/scrub_shader.h"

#include <errno.h>

static int report_probe(int answer, struct scrub_counts *found)
{
    *found = (struct scrub_counts){.thorough = answer == 1};
    return answer < 0 ? answer : 0;
}

static int run_shader(struct kfd_gpu *gpu, enum scrub_command command, uint32_t pattern, struct scrub_counts *found,
                      struct error *error)
{
    struct scrub_result result;
    int r = scrub_shader_run(gpu, command, pattern, &result, error);

    *found = result.found;
    found->thorough = r == 0 && (command != SCRUB_CANARY_RENEW || scrub_found_most(&result));
    /* A canary that missed something cannot prove a clean, but can still catch a cleaner that does nothing. */
    return r == -EAGAIN && command != SCRUB_CLEAN ? 0 : r;
}

int scrub_job_run(struct kfd_gpu *gpu, enum scrub_command command, uint32_t pattern, struct scrub_counts *found,
                  struct error *error)
{
    int r = command == SCRUB_PROBE_VRAM      ? report_probe(clear_is_done_by_driver(gpu, error), found)
            : command == SCRUB_PROBE_HANDLES ? report_probe(handles_are_safe(gpu, error), found)
                                             : run_shader(gpu, command, pattern, found, error);

    return r == -ENOPKG ? -EOPNOTSUPP : r;
}
