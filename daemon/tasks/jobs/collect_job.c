#include "daemon/tasks/jobs/collect_job.h"

#include "common/base/deadline.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/tasks/jobs/unit.h"

#include <signal.h>

enum {
    EXIT_MS = 2000
};

static int await_exit(struct unit *unit, uint64_t timeout_ms, struct unit_state *state, struct error *error)
{
    uint64_t deadline = deadline_after(timeout_ms);
    int r;

    while ((r = unit_read(unit, state, error)) == 0 && state->pid && deadline_left(deadline) > 0)
        unit_pause(unit);
    return r;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct collect_job_input *input = in;
    struct collect_job_result *result = out;
    __attribute__((cleanup(unit_close))) struct unit unit;
    struct unit_state state = {0};
    int r = unit_open(&unit, host, input->id, error);

    if (r == -ENOTSUP)
        return 0;
    r = r < 0 ? r : unit_read(&unit, &state, error);
    if (r == 0 && state.pid && input->ends_it) {
        unit_signal(&unit, SIGTERM);
        r = await_exit(&unit, input->grace_ms, &state, error);
        if (r == 0 && state.pid) {
            unit_signal(&unit, SIGKILL);
            r = await_exit(&unit, EXIT_MS, &state, error);
        }
    } else if (r == 0 && state.pid) {
        AUTO_CLOSE int pidfd = process_open(state.pid);

        r = await_exit(&unit, EXIT_MS, &state, error); /* systemd may only have yet to reap it */
        if (r == 0 && state.pid && (pidfd < 0 || pidref_make(state.pid, pidfd, &result->process) < 0))
            r = error_set(error, -EAGAIN, "systemd has not noticed the end of %s", unit.name);
    }
    result->exited = state.exited;
    result->exit_status = state.exit_status;
    result->signal = state.signal;
    result->exited_at = state.exited_at;
    return r;
}

const struct task_kind collect_job_task = {.what = "asking systemd about a detached job",
                                           .input_size = sizeof(struct collect_job_input),
                                           .result_size = sizeof(struct collect_job_result),
                                           .work = work,
                                           .shares_helper = true};
