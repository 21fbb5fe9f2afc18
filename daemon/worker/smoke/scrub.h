/* kfd-smoke's canary and scrub steps. Each pass of the shader runs in a new child process, because the question is what
 * one KFD context leaves for the next. Also on success, `error` gets the line to print. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

int smoke_canary(struct kfd_gpu *gpu, struct error *error);
int smoke_scrub(struct kfd_gpu *gpu, struct error *error);
