/* The steps of kfd-smoke that run kernels. A step leaves in `error` what it found, or what went wrong. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

#define FOUND(error, ...) (TEXT_FORMAT((error)->text, __VA_ARGS__), 0)

int smoke_vector_add(struct kfd_gpu *gpu, struct error *error);
int smoke_canary(struct kfd_gpu *gpu, struct error *error);
int smoke_scrub(struct kfd_gpu *gpu, struct error *error);
