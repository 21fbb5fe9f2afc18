#include "daemon/tasks/lease/usage_check.h"

bool usage_is_open(const struct task_device *device, const struct holders *holders)
{
    return device->fenced ? holders_named(holders) || holders->hidden : holders->of_kind[HOLDER_TENANTS];
}

static bool check_device(const struct host *host, const struct filtered_device *device, struct proc_scan *scan,
                         struct error *users)
{
    struct holders holders = {0};
    struct target target;
    struct error names;

    if (target_open(&target, host, &device->device, NULL) < 0)
        return false;
    target.search.filter = &device->filter;

    int r = holders_find(&target.search, scan, &holders, &names);
    bool used = usage_is_open(&device->device, &holders);
    if (r == 0 && used && users)
        holders_describe(&holders, names.text, sizeof(names.text));
    if ((r < 0 || used) && users)
        TEXT_APPEND(users->text, "%sGPU %s: %s", users->text[0] ? "; " : "", device->device.id, names.text);
    holders_free(&holders);
    return r < 0 || used;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct usage_check_input *input = in;
    struct usage_check_result *result = out;
    struct proc_scan scan = {0};

    (void)error;
    for (unsigned i = 0; i < input->count; i++)
        result->in_use |= check_device(host, &input->devices[i], &scan, input->names_users ? &result->users : NULL);
    proc_scan_free(&scan);
    return 0;
}

const struct task_kind usage_check_task = {.what = "the search for users",
                                           .input_size = sizeof(struct usage_check_input),
                                           .result_size = sizeof(struct usage_check_result),
                                           .work = work,
                                           .shares_helper = true};
