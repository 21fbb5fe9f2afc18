/* gpuvalet_buffer: memory that the worker allocated or the program brought, mapped into the lease's GPUs. The worker
 * owns the GPU's side, and this process a descriptor and, once asked for, a mapping. */
#pragma once

#include "client/lib/broker/broker.h"

struct gpuvalet_buffer {
    struct lease_resource resource;
    struct gpuvalet_lease *lease;
    size_t gpu;
    enum gpuvalet_memory memory;
    uint64_t id;
    uint64_t address;
    uint64_t size;                /* as asked for */
    uint64_t whole_size;          /* of a mapping */
    _Atomic uint64_t shared_with; /* a bit for each other GPU that reaches this VRAM */
    bool mappable;
    int dmabuf; /* or a memfd */
    void *bytes;
};
