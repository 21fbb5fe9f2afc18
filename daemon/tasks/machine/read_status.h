/* The task that reads what no event announces: who occupies an idle device, memory in use, and settings that another
 * program has changed. It wakes no GPU. A wedged GPU can stall it, so each part of the result says whether it was read. */
#pragma once

#include "common/base/error.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct status_device {
    struct filtered_device target;
    bool gpu_is_busy; /* so reading its sensors cannot keep it from sleeping */
    bool reads_isolation, finds_occupants, checks_usage;

    /* For the daemon, which drops what has been overtaken meanwhile. */
    uint64_t generation, power_sequence;
    bool was_isolated;
};

struct read_status_input {
    struct machine_stamp machine;
    unsigned count;
    struct status_device devices[DEVICE_SLOTS];
};

struct read_status_result {
    bool machine_changed;
    struct status_gpu_result {
        bool read;
        struct gpu_usage usage;
    } gpus[GPU_SLOTS];
    struct status_device_result {
        bool read;
        int isolation; /* negative when unknown */
        bool occupied, in_use;
        struct error occupants;
    } devices[DEVICE_SLOTS]; /* by slot */
};

extern const struct task_kind read_status_task;
