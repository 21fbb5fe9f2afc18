/* The file in which a worker notes each direct doorbell before it gives it away, for the daemon to read once the worker
 * has gone. It is an array of these. The worker holds its lock for as long as it lives. */
#pragma once

#include <stdint.h>

enum {
    DOORBELL_REGISTRY_FD = 5,
    DOORBELL_REGISTRY_ENTRIES = 32, /* the GPU has only some hundred pages for all of its users */
};

struct doorbell_entry {
    uint64_t inode; /* of the dma-buf, which the kernel never gives to another; 0 for none */
    uint64_t gpu_id;
};
