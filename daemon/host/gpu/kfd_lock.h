/* KFD refuses every open while a GPU is reset, suspended or partitioned. After a failed reset, and on Linux 6.12 after
 * any GPU's unbind, it goes on refusing until amdgpu is reloaded. Only an open shows it. */
#pragma once

#include <stdint.h>

/* Blocks, but not for long. Returns 1 when KFD has refused for all of `patience_ms`, 0 when it opens, and a negative
 * errno when that cannot be told. The caller must be able to open some GPU, or newer drivers refuse it anyway. */
int kfd_is_locked(const char *root, uint64_t patience_ms);
