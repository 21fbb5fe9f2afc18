/* The daemon's state as wire messages. They point into that state, so send them at once; and only if the arena is not
 * exhausted. */
#pragma once

#include "daemon/state/lease.h"

enum {
    DESCRIPTION_BYTES_MAX = 64 << 20
};

/* What anybody may know of it. */
Wire__Lease *describe_lease(struct arena *arena, const struct tenancy *tenancy);
Wire__Lease *describe_own_lease(struct arena *arena, struct tenancy *tenancy);
Wire__Unit *describe_device(struct arena *arena, const struct server *server, unsigned slot);

/* Where `wanted` comes among the GPUs that ROCm shows to a process that is outside any job and has `leased`. NULL if
 * it would show no others, unless `always`. */
char *describe_mask(struct arena *arena, const struct server *server, const struct device_set *wanted,
                    const struct device_set *leased, bool always);

#define WIRE_SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
