/* `run --align-2m`: puts the aligning allocator in front of the job's own. */
#pragma once

#include <stdint.h>

#define ALIGN_THRESHOLD_DEFAULT (UINT64_C(2) << 20)

/* Returns the library's path, or says why it cannot be preloaded and returns NULL. */
const char *preload_find_aligner(void);

/* The value for LD_PRELOAD: that library, then whatever is there now. */
const char *preload_with(const char *library);
