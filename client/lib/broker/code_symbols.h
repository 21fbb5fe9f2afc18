/* The names of a code object's kernels, and its global variables. They are fetched from the worker at the first use,
 * and never change afterwards. */
#pragma once

#include "client/lib/broker/buffer.h"

struct code_global {
    char *name;
    struct gpuvalet_buffer *buffer;
};

struct code_symbols {
    size_t kernel_count, global_count;
    char **kernels;
    struct code_global *globals;
};

int code_symbols_fetch(struct gpuvalet_lease *lease, size_t gpu, uint64_t code_id, struct code_symbols **symbols);

/* Accepts NULL. */
void code_symbols_free(struct code_symbols *symbols);
