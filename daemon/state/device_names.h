/* GPUs as people name them: "1", "1.3", "AMD", "AMD:1", "26:00.0", "26:00.0.3", and ranges such as "0-3" and
 * "1.0-1.7". */
#pragma once

#include "common/base/error.h"
#include "daemon/state/state.h"

/* Adds the devices named. A failure says what is valid. */
int device_names_resolve(const struct state *state, char *const *names, size_t count, struct device_set *devices,
                         struct error *error);
