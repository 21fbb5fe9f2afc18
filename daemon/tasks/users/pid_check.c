#include "daemon/tasks/users/pid_check.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidref.h"

#include <errno.h>

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct pid_check_input *input = in;
    struct pid_check_result *result = out;

    (void)host;
    (void)error;
    for (size_t i = 0; i < input->count && result->count < PID_CHECK_GONE_MAX; i++) {
        AUTO_CLOSE int pidfd = pidref_open(&input->processes[i]);

        if (pidfd == -ESRCH)
            result->gone[result->count++] = input->processes[i];
    }
    return 0;
}

const struct task_kind pid_check_task = {.what = "checking the leases' processes",
                                         .input_size = sizeof(struct pid_check_input),
                                         .result_size = sizeof(struct pid_check_result),
                                         .work = work};
