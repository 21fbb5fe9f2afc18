/* gpuvalet_code and gpuvalet_kernel. The worker parses a code object; this side keeps only what a launch needs. */
#pragma once

#include "client/lib/broker/broker.h"
#include "proto/ring/aql.h"

struct gpuvalet_code {
    struct lease_resource resource;
    struct gpuvalet_lease *lease;
    size_t gpu;
    uint64_t id;
    LIST_HEAD(, gpuvalet_kernel) kernels; /* those that were asked for */
    struct code_symbols *_Atomic symbols; /* set once */
    _Atomic uint32_t stack_size;
};

struct gpuvalet_kernel {
    LIST_ENTRY(gpuvalet_kernel) entry;
    struct gpuvalet_code *code; /* NULL once that is freed */
    struct aql_kernel aql;
    char *name;
};

int code_take_kernel(struct aql_kernel *kernel, const Worker__Kernel *given);
