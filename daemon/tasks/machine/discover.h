/* The task that finds the machine's GPUs, and brings the gate, the device nodes and the CDI spec into line with them
 * and with the configuration. Where a gate is wanted and the daemon has none yet, it only puts that up: the daemon
 * takes the gate's descriptors and runs the task again. */
#pragma once

#include "common/base/error.h"
#include "daemon/config/config.h"
#include "daemon/tasks/lease/power_lock.h"
#include "daemon/tasks/machine/findings.h"

struct discover_input {
    bool reloads; /* the configuration file */
    bool checks_kfd, kfd_was_locked;
    bool uninstalls_gate;
    bool ends_stray_keepers;
    struct power_keepers keepers;

    /* The GPUs that have been usable in this boot. */
    unsigned known_count;
    struct known_gpu {
        char pci[PCI_ADDRESS_SIZE];
        bool display;
        bool partitioned; /* at the last discovery */
    } known[GPU_SLOTS];

    struct config config;
};

struct discover_result {
    bool installs_gate, gate_was_attached;
    bool reloaded;
    struct error reload_failure, partition_failure, cdi_failure; /* none of these fails the task */
    struct config config;                                        /* if reloaded */
    struct findings findings;
};

extern const struct task_kind discover_task;
