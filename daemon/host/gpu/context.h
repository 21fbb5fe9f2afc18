/* An amdgpu context on a partition's render node. Opening one wakes the GPU; keeping it does not keep the GPU awake. */
#pragma once

#include "common/probe/machine.h"

#include <amdgpu.h>

struct context {
    amdgpu_device_handle device;
    amdgpu_context_handle handle;
};

#define AUTO_CONTEXT __attribute__((cleanup(context_close)))

int context_open(const char *root, const struct partition *partition, struct context *context, struct error *error);

/* For a context that was opened before a clean. -ECANCELED after any reset on its GPU, even of one queue. */
int context_check_no_reset(const struct context *context, struct error *error);

/* Waits a while for a reset under way to end. */
void context_await_reset(const char *root, const struct partition *partition);

/* Also takes a context that is zeroed or closed. */
void context_close(struct context *context);
