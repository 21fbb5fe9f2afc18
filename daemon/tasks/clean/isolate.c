#include "daemon/tasks/clean/isolate.h"

#include "daemon/host/gpu/isolation.h"

int isolate(const struct target *target, enum isolation_target wish, struct error *error)
{
    if (wish == TARGET_UNCHANGED)
        return 0;
    return isolation_set(target->root, target->host->options.state_directory, target->gpu, target->partition,
                         wish == TARGET_ON, error);
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct isolate_input *input = in;
    struct isolate_result *result = out;
    struct target target;
    int r = target_open(&target, host, &input->device, error);

    if (r == 0)
        r = isolate(&target, input->wish, error);
    result->changed = r > 0;
    return r;
}

const struct task_kind isolate_task = {.what = "setting isolation",
                                       .input_size = sizeof(struct isolate_input),
                                       .result_size = sizeof(struct isolate_result),
                                       .work = work,
                                       .shares_helper = true};
