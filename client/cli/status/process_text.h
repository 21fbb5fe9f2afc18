/* The processes on GPUs in words, for `status` and `top`. The strings are scratch, and not yet safe. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#include <stdbool.h>

bool same_processes(const Wire__Unit *a, const Wire__Unit *b);

/* One of the processes that these devices all have, with its VRAM on all of them: "alice runs python3 (pid 412), 12G of
 * VRAM". */
const char *describe_process(Wire__Unit *const *devices, size_t count, const Wire__Process *process);

/* What is left of the device's processes after the first `shown`: "and 3 more processes". NULL for none. */
const char *describe_other_processes(const Wire__Unit *device, size_t shown);
