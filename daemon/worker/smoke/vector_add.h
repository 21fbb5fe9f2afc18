/* kfd-smoke's step that runs a kernel and checks its sums. Also on success, `error` gets the line to print. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

int smoke_vector_add(struct kfd_gpu *gpu, struct error *error);
