#include "daemon/worker/code/builtin.h"

#include <errno.h>
#include <string.h>

int shader_open(struct code_object *code, const char *name, const struct compute_shape *shape, struct error *error)
{
    for (const struct shader *shader = shader_table; shader->name; shader++) {
        if (strcmp(shader->name, name) != 0 || strcmp(shader->target, shape->target) != 0)
            continue;
        struct compute_shape as_compiled = *shape;
        TEXT_FORMAT(as_compiled.target, "%s", shader->compiled_for);
        return code_object_open(code, shader->bytes, shader->size, &as_compiled, error);
    }
    return error_set(error, -ENOPKG, "this release of gpuvalet has no %s shader for %s", name, shape->target);
}
