/* Leases and devices as wire messages. They point into the daemon's state, so send them at once, and only if the arena
 * is not exhausted. */
#pragma once

#include "daemon/state/lease.h"
#include "proto/arena.h"
#include "proto/gpuvalet.pb-c.h"

/* The first has what anybody may know. The second adds the token and the notices, for the lease's own client. */
Wire__Lease *describe_lease(struct arena *arena, const struct state *state, const struct lease *lease);
Wire__Lease *describe_own_lease(struct arena *arena, const struct state *state, struct lease *lease);

Wire__Unit *describe_device(struct arena *arena, const struct state *state, unsigned slot);

/* Where `wanted` comes among the GPUs that ROCm shows to a process that is outside any job and has `leased`. NULL if
 * ROCm would show no others, unless `always`. */
char *describe_mask(struct arena *arena, const struct state *state, const struct device_set *wanted,
                    const struct device_set *leased, bool always);

struct account_name {
    char text[TENANT_NAME_SIZE];
};

/* The user to whom a namespace's pods are booked: "namespace:NAME". No real user's name has a colon. */
struct account_name describe_account(const char *kube_namespace);

/* The lease's namespace and claim, with that pod's name. NULL when the arena is exhausted. */
Wire__Pod *describe_pod_named(struct arena *arena, const struct lease *lease, const char *name);

Wire__LeaseKind describe_lease_kind(enum lease_kind kind);
Wire__Error__Code describe_refusal(enum refusal_kind kind);
