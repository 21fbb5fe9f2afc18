/* Our own shaders, as the build compiled them from the folder shaders/. */
#pragma once

#include "daemon/worker/code/object.h"

struct shader {
    const char *name; /* its source file's, without .c */
    const char *target;
    const char *compiled_for; /* another target, where clang does not know this one */
    const unsigned char *bytes;
    size_t size;
};

/* Generated. An entry without a name ends it. */
extern const struct shader shader_table[];

/* code_object_open on the one for this GPU. -ENOPKG for a GPU that is newer than gpuvalet. */
int shader_open(struct code_object *code, const char *name, const struct compute_shape *shape, struct error *error);
