/* External leases: those that a scheduler's prolog or a container engine's hook asks for, for a cgroup that is not the
 * daemon's. The asker names each by a key, the job's or the container's id, and releases it by that. */
#pragma once

#include "common/base/error.h"
#include "daemon/engine/core/engine.h"
#include "daemon/host/process/pidref.h"

/* Who asks. */
struct external_asker {
    const struct credentials *who;
    pid_t pid;
    const char *name;
};

/* Whose lease it would be. */
struct external_owner {
    struct credentials who;
    uint64_t cgroup_id;
    struct pidref init; /* a container's first process */
};

/* The asker is the host's root, or the user of a daemon with Enforce=no. */
bool external_may_schedule(const struct external_asker *asker);

/* These check that the asker may lease for that cgroup, and fail with -EPERM if not. */
int external_check_job(struct engine *engine, const struct external_asker *asker, uint64_t cgroup,
                       struct external_owner *owner, struct error *error);
int external_check_container(const struct engine *engine, const struct external_asker *asker, pid_t init,
                             struct external_owner *owner, struct error *error);

bool external_has_key(const struct lease *lease, uid_t asker, const char *key);

/* The lease that already has this key or this cgroup, or NULL: the gate keeps one set of rules for a cgroup, so a
 * cgroup has one lease, unless all are Kubernetes leases. A lease with the key whose job or container has been started
 * anew is ended, and does not count.
 */
struct lease *external_find_earlier(struct engine *engine, uid_t asker, const char *key,
                                    const struct external_owner *owner);

/* For a new lease. `user_name` and `pod` may be NULL. */
void external_fill(struct lease *lease, const struct external_owner *owner, const char *key, const char *user_name,
                   const char *pod);
