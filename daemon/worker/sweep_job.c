#include "daemon/worker/sweep_job.h"

#include "daemon/worker/clear.h"
#include "daemon/worker/handles.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum sweep_mode sweep_job_mode(const char *argument)
{
    enum sweep_mode mode = 0;

    while (mode < SWEEP_MODES && strcmp(argument, sweep_option(mode)) != 0)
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

int sweep_job_run(struct kfd_gpu *gpu, enum sweep_mode mode, int socket, struct error *error)
{
    struct sweep_result result;
    uint32_t pattern;

    if (read(socket, &pattern, sizeof(pattern)) != sizeof(pattern))
        return error_set(error, -EPROTO, "the worker was sent no pattern");
    if (mode == SWEEP_PROBE_VRAM)
        return report_probe(clear_is_done_by_driver(gpu, error), error);
    if (mode == SWEEP_PROBE_HANDLES)
        return report_probe(handles_are_safe(gpu, error), error);
    int r = sweep_run(gpu, mode, pattern, &result, error);
    struct sweep_words *found = &result.found;
    found->thorough = r == 0 && (mode != SWEEP_CANARY_RENEW || sweep_found_most(&result));
    /* A canary that missed something can prove no cleaning, but can still catch a cleaner that does nothing. */
    if (r == -EAGAIN && mode != SWEEP_SCRUB)
        r = 0;
    if (r == 0)
        TEXT_FORMAT(error->text, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d", found->lds, found->vectors, found->scalars,
                    found->thorough);
    return r;
}

int sweep_job_exit_status(int r)
{
    if (r == -ENOPKG || r == -EOPNOTSUPP)
        return SWEEP_EXIT_UNSUPPORTED;
    if (r == -EAGAIN)
        return SWEEP_EXIT_INCOMPLETE;
    if (r == -ENOMEM)
        return SWEEP_EXIT_NO_MEMORY;
    return r < 0 ? SWEEP_EXIT_FAILED : EX_OK;
}
