/* The doorbell registry: a file in which a worker records each direct doorbell before its client gets it. The daemon
 * reads the file once the worker has exited, and hands the GPU on only when those doorbell pages are gone. The file is
 * an array of `struct doorbell_entry`, and the worker holds its lock for as long as it lives. Workers outlive an
 * upgrade, so the layout must not change. */
#pragma once

#include <stdint.h>

enum {
    DOORBELL_REGISTRY_ENTRIES = 32, /* the GPU has only some hundred pages for all of its users */
};

struct doorbell_entry {
    uint64_t inode; /* of the dma-buf, which the kernel never gives to another; 0 for none */
    uint64_t gpu_id;
};
