/* The task that reads what no event announces: the processes on each device, memory in use, sensors, and settings that
 * another program has changed. It wakes no GPU. A wedged GPU can stall it, so each part of the result says whether it
 * was read. */
#pragma once

#include "common/base/error.h"
#include "daemon/host/holders/gpu_processes.h"
#include "daemon/policy/policy.h"
#include "daemon/tasks/common/target.h"

struct status_device {
    struct task_device device;
    struct holder_filter filter; /* its lease's pods */
    bool gpu_is_busy;            /* so reading its sensors cannot keep it from sleeping */
    bool reads_isolation, finds_occupants;
    uint64_t engine_ns; /* as the last scan found it */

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
    bool read_hiding;
    struct process_hiding hiding;
    struct status_gpu_result {
        bool read;
        struct gpu_usage usage;
    } gpus[GPU_SLOTS];
    struct status_device_result {
        bool read;
        int isolation; /* negative when unknown */
        bool occupied;
        struct error occupants;
        struct gpu_processes processes;
    } devices[DEVICE_SLOTS]; /* by slot */
};

extern const struct task_kind read_status_task;
