#include "daemon/tasks/machine/read_status.h"

#include "daemon/host/gpu/isolation.h"
#include "daemon/tasks/common/holder_wait.h"

static void read_device(const struct host *host, const struct status_device *plan, struct proc_scan *scan,
                        struct status_device_result *result)
{
    struct target target;
    struct holders holders = {0};
    struct error error;

    if (target_open(&target, host, &plan->device, NULL) < 0)
        return;
    target.search.filter = &plan->filter;
    result->isolation = plan->reads_isolation ? isolation_get(target.root, target.gpu, target.partition, &error) : -1;
    if (holders_find(&target.search, scan, &holders, &error) == 0) {
        gpu_processes_read(&target.search, scan, &holders, &result->processes);
        result->occupied = plan->finds_occupants && holders_named(&holders);
    }
    if (result->occupied)
        holders_explain(&holders, &result->occupants);
    holders_free(&holders);
    result->read = true;
}

/* A KFD queue keeps its GPU awake, and so does DRM work for as long as it goes on. */
static bool keep_gpu_awake(const struct gpu_processes *processes, const struct status_device *plan)
{
    return processes->have_queues || processes->engine_ns > plan->engine_ns;
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct read_status_input *input = in;
    struct read_status_result *result = out;
    struct proc_scan scan = {0};

    (void)error;
    result->machine_changed = machine_has_changed(host, &input->machine);
    result->hiding = process_hiding_read(host->options.root);
    result->read_hiding = true;
    for (const struct status_device *plan = input->devices; plan < input->devices + input->count; plan++) {
        const struct task_device *device = &plan->device;
        struct status_gpu_result *gpu = &result->gpus[gpu_slot_of(device->slot)];

        if (!gpu->read)
            gpu_usage_read(host->options.root, &device->gpu, plan->gpu_is_busy, &gpu->usage);
        gpu->read = true;
        read_device(host, plan, &scan, &result->devices[device->slot]);
        if (gpu->usage.busy_percent < 0 && keep_gpu_awake(&result->devices[device->slot].processes, plan))
            gpu_usage_read(host->options.root, &device->gpu, true, &gpu->usage);
    }
    proc_scan_free(&scan);
    return 0;
}

const struct task_kind read_status_task = {.what = "the survey for status",
                                           .input_size = sizeof(struct read_status_input),
                                           .result_size = sizeof(struct read_status_result),
                                           .work = work};
