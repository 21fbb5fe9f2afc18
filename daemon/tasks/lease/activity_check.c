#include "daemon/tasks/lease/activity_check.h"

#include "daemon/tasks/lease/usage_check.h"

static void read_device(const struct host *host, const struct activity_device *plan, struct proc_scan *scan,
                        struct activity_device_result *result)
{
    struct holders holders = {0};
    struct target target;
    struct error error;

    if (target_open(&target, host, &plan->target.device, NULL) < 0)
        return;
    target.search.filter = &plan->target.filter;
    if (holders_find(&target.search, scan, &holders, &error) == 0) {
        result->open = usage_is_open(&plan->target.device, &holders);
        result->activity = activity_read(&target.search, scan, &holders, plan->scope);
        result->read = true;
    }
    holders_free(&holders);
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct activity_check_input *input = in;
    struct activity_check_result *result = out;
    struct proc_scan scan = {0};

    (void)error;
    for (const struct activity_device *plan = input->devices; plan < input->devices + input->count; plan++)
        read_device(host, plan, &scan, &result->devices[plan->target.device.slot]);
    proc_scan_free(&scan);
    return 0;
}

const struct task_kind activity_check_task = {.what = "the check for work on leased GPUs",
                                              .input_size = sizeof(struct activity_check_input),
                                              .result_size = sizeof(struct activity_check_result),
                                              .work = work,
                                              .shares_helper = true};
