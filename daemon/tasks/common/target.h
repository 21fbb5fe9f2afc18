/* The device that a task works on. The daemon copies what it knows into a `task_device`, as part of a task's input, and
 * the task opens that as a `target`, which has what the host's functions take. */
#pragma once

#include "common/base/error.h"
#include "common/probe/topology.h"
#include "daemon/host/holders/holders.h"
#include "daemon/tasks/common/task.h"

struct task_device {
    unsigned slot;
    char id[8];
    unsigned record; /* its number in the state file, which gives its scrub workers a uid */
    bool fenced;
    bool present;      /* the driver has the device now */
    uint32_t position; /* among the GPU's partitions */
    struct gpu gpu;    /* zeroed when the GPU is not on the bus */
};

struct target {
    const struct host *host;
    const struct task_device *device;
    const char *root;
    const struct gpu *gpu;
    const struct partition *partition;
    struct holder_search search; /* with a filter that matches nobody */
};

/* -ENODEV when the driver has no such device now. `error` may be NULL. */
int target_open(struct target *target, const struct host *host, const struct task_device *device, struct error *error);

/* The machine as the daemon last saw it. */
struct machine_stamp {
    uint64_t topology_generation;
    bool kfd_locked;
};

/* KFD's topology has changed since, as at a partition switch, which sends no uevent; or KFD is no longer locked. */
bool machine_has_changed(const struct host *host, const struct machine_stamp *stamp);

/* A device, and whose processes on it count as the tenant's. */
struct filtered_device {
    struct task_device device;
    struct holder_filter filter;
};
