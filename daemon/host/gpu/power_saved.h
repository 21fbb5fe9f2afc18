/* The file that says which power state to put back, one for each GPU under `directory`. It is replaced atomically,
 * and outlives the daemon. */
#pragma once

#include "daemon/host/gpu/power_state.h"

struct power_saved {
    bool locked; /* gpuvalet has changed the state since, or was about to */
    struct power_state state;
};

/* Does not block. */
bool power_is_saved(const char *directory, const struct gpu *gpu);

/* -ENOENT when nothing is saved and -EBADMSG when the file is damaged. Neither fills in `error`. */
int power_saved_read(const char *directory, const struct gpu *gpu, struct power_saved *saved, struct error *error);
int power_saved_write(const char *directory, const struct gpu *gpu, const struct power_saved *saved,
                      struct error *error);
int power_saved_remove(const char *directory, const struct gpu *gpu, struct error *error);
