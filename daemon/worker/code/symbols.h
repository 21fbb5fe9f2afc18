/* Lists a code object's kernels and global variables, from its symbol table. */
#pragma once

#include "daemon/worker/code/object.h"

struct code_symbol {
    char *name; /* in the file; a kernel's goes on with ".kd" after name_size */
    size_t name_size;
    bool is_kernel;
    uint64_t offset, size; /* within the image */
};

/* Finds the next one from `*cursor` on, which starts at 0, and moves that past it. It passes over names that are longer
 * than `name_max`. False at the end. */
bool code_next_symbol(const struct code_object *code, uint32_t *cursor, size_t name_max, struct code_symbol *symbol);
