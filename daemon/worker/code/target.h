/* Decides whether a code object can run on a GPU, from the flags of its ELF header (see LLVM's AMDGPUUsage). */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"

/* 0, or -ENOEXEC with the compiler option to change. */
int code_target_check(uint32_t flags, const struct compute_shape *shape, struct error *error);
