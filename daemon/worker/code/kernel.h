/* Describes one kernel of a code object, so that it can be launched: its arguments come from the metadata, and the rest
 * from its kernel descriptor. */
#pragma once

#include "daemon/worker/code/object.h"
#include "proto/ring/aql.h"

/* For an image at `address`. -ENOENT for an unknown name, -EOPNOTSUPP for a kernel that needs what our queues lack. */
int code_object_kernel(const struct code_object *code, uint64_t address, const char *name, struct aql_kernel *kernel,
                       struct error *error);
