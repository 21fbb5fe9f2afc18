/* What a discovery has found out about the machine. */
#pragma once

#include "common/probe/machine.h"
#include "common/probe/topology.h"

/* An instance tells a device from its successor at the same minor. It is the inode number of the GPU's directory in
 * sysfs times this, plus how many partitions the GPU has. Instances are stored. */
enum {
    PARTITION_COUNTS = 2 * PARTITION_MAX
};

struct findings {
    uint64_t topology_generation;
    bool kfd_locked;
    struct gpu_findings {
        bool display;
        bool unused; /* since boot */
        uint64_t instance;
        uint64_t exempt_opens[PARTITION_MAX];
    } gpus[GPU_MAX];
    struct machine machine; /* last, as most of it stays untouched */
};
