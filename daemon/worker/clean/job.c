#include "daemon/worker/clean/job.h"

#include "daemon/worker/kfd/clear.h"
#include "daemon/worker/kfd/handles.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum scrub_command scrub_job_mode(const char *argument)
{
    enum scrub_command mode = 0;

    while (mode < SCRUB_COMMANDS && strcmp(argument, scrub_option(mode)) != 0)
        mode++;
    return mode;
}

static int report_probe(int answer, struct error *error)
{
    if (answer < 0)
        return answer;
    TEXT_FORMAT(error->text, "0 0 0 %d", answer);
    return 0;
}

int scrub_job_run(struct kfd_gpu *gpu, enum scrub_command mode, int socket, struct error *error)
{
    struct scrub_result result;
    uint32_t pattern;

    if (read(socket, &pattern, sizeof(pattern)) != sizeof(pattern))
        return error_set(error, -EPROTO, "the worker was sent no pattern");
    if (mode == SCRUB_PROBE_VRAM)
        return report_probe(clear_is_done_by_driver(gpu, error), error);
    if (mode == SCRUB_PROBE_HANDLES)
        return report_probe(handles_are_safe(gpu, error), error);
    int r = scrub_shader_run(gpu, mode, pattern, &result, error);
    struct scrub_counts *found = &result.found;
    found->thorough = r == 0 && (mode != SCRUB_CANARY_RENEW || scrub_found_most(&result));
    /* A canary that missed something can prove no cleaning, but can still catch a cleaner that does nothing. */
    if (r == -EAGAIN && mode != SCRUB_CLEAN)
        r = 0;
    if (r == 0)
        TEXT_FORMAT(error->text, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d", found->lds, found->vectors, found->scalars,
                    found->thorough);
    return r;
}

int scrub_job_exit_status(int r)
{
    if (r == -ENOPKG || r == -EOPNOTSUPP)
        return SCRUB_EXIT_UNSUPPORTED;
    if (r == -EAGAIN)
        return SCRUB_EXIT_INCOMPLETE;
    if (r == -ENOMEM)
        return SCRUB_EXIT_NO_MEMORY;
    return r < 0 ? SCRUB_EXIT_FAILED : EX_OK;
}
