/* gpuvalet's own shaders, which the build compiles from daemon/worker/shaders/ for every supported GPU and embeds. */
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

/* Opens the named shader for this GPU, like code_object_open. -ENOPKG for a GPU that is newer than gpuvalet. */
int shader_open(struct code_object *code, const char *name, const struct compute_shape *shape, struct error *error);
