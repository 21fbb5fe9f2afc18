#include "daemon/tasks/common/target.h"

#include "daemon/host/gpu/kfd_lock.h"

#include <errno.h>

int target_open(struct target *target, const struct host *host, const struct task_device *device, struct error *error)
{
    static const struct holder_filter nobody;
    const struct options *options = &host->options;
    const struct gpu *gpu = &device->gpu;
    const struct partition *partition = &gpu->partitions[device->position];

    *target = (struct target){
        host,
        device,
        options->root,
        gpu,
        partition,
        {options->root, &host->gate, gpu, partition, &nobody, options->doorbell_directory, options->memory_directory}};
    if (device->present)
        return 0;
    return error ? error_set(error, -ENODEV, "the driver no longer has it") : -ENODEV;
}

bool machine_has_changed(const struct host *host, const struct machine_stamp *stamp)
{
    uint64_t generation = 0;

    topology_generation(host->options.root, &generation);
    return generation != stamp->topology_generation || (stamp->kfd_locked && kfd_is_locked(host->options.root, 0) == 0);
}
