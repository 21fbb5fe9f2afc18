#include "daemon/providers/external.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/pidref.h"
#include "daemon/policy/tenant_id.h"
#include "daemon/providers/cgroup_watch.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* A daemon with Enforce=no may run as an ordinary user. */
static bool may_schedule(uid_t asker)
{
    return asker == 0 || asker == geteuid();
}

bool external_may_schedule(const struct external_asker *asker)
{
    return may_schedule(asker->who->uid) && !asker->who->stranger;
}

bool external_has_key(const struct lease *lease, uid_t asker, const char *key)
{
    return lease_is_external(&lease->model) && lease->key == name_hash(key) &&
           (lease_kind_of(lease)->scheduled || lease_kind_of(lease)->passthrough ? may_schedule(asker)
                                                                                 : asker == lease->who.uid);
}

int external_check_job(struct engine *engine, const struct external_asker *asker, uint64_t cgroup,
                       struct external_owner *owner, struct error *error)
{
    if (!external_may_schedule(asker))
        return error_set(error, -EPERM,
                         "only root may lease for a batch job: this command is for the scheduler's prolog");
    if (!engine->state->has_gate)
        return 0;
    cgroup_watch_review(engine);
    owner->cgroup_id = cgroup;

    AUTO_CLOSE int directory = cgroup_open_by_id(engine->host.cgroup_root, cgroup);
    if (directory < 0 || cgroup == cgroup_id(engine->host.cgroup_root))
        return error_set(error, -EINVAL, "cgroup %" PRIu64 " is no job's: the scheduler must give each job a cgroup",
                         cgroup);
    return 0;
}

/* systemd gives that part of the tree to the user, who could put any of their processes in any cgroup there. */
static bool is_delegated_to(const char *path, uid_t uid)
{
    char prefix[80];

    TEXT_FORMAT(prefix, "/user.slice/user-%u.slice/user@%u.service/", uid, uid);
    return strncmp(path, prefix, strlen(prefix)) == 0;
}

static bool is_at_or_below(pid_t pid, const char *cgroup)
{
    char path[PATH_MAX];
    size_t length = strlen(cgroup);

    return thread_cgroup_path(pid, path, sizeof(path)) == 0 && strncmp(path, cgroup, length) == 0 &&
           (path[length] == '\0' || path[length] == '/');
}

int external_check_container(const struct engine *engine, const struct external_asker *asker, pid_t init,
                             struct external_owner *owner, struct error *error)
{
    uid_t uid = asker->who->uid;
    AUTO_CLOSE int pidfd = process_open(init);
    char path[PATH_MAX] = "";

    if (asker->who->stranger)
        return error_set(error, -EPERM,
                         "%s in a container cannot lease for another container: run the hook on the host",
                         uid == CONTAINED_ROOT ? "root" : "a user");
    if (engine->state->has_gate && thread_cgroup_path(init, path, sizeof(path)) == 0)
        owner->cgroup_id = cgroup_id_at(engine->host.cgroup_root, path);
    /* After the path was read, so that the path was this process's. */
    if (pidfd < 0 || pidref_make(init, pidfd, &owner->init) < 0)
        return error_set(error, -ESRCH, "the container's first process, %d, has gone: start the container again", init);
    if (!engine->state->has_gate)
        return 0;
    if (!owner->cgroup_id || is_at_or_below(asker->pid, path) ||
        owner->cgroup_id == cgroup_id(engine->host.cgroup_root))
        return error_set(error, -EINVAL,
                         "the container has no cgroup of its own to lease to: let the engine make one, which without "
                         "root needs a login with `systemd --user`");
    if (uid != 0 && !is_delegated_to(path, uid))
        return error_set(error, -EPERM,
                         "process %d is not below user@%u.service, so it is not in a container of %s's: use the "
                         "engine's systemd cgroup manager",
                         init, uid, asker->name);
    return 0;
}

static bool has_owner(const struct lease *lease, const struct external_owner *owner)
{
    return lease->cgroup_id == owner->cgroup_id && lease->who.uid == owner->who.uid &&
           (!owner->init.pid || lease->client.pidref.pid == owner->init.pid);
}

struct lease *external_find_earlier(struct engine *engine, uid_t asker, const char *key,
                                    const struct external_owner *owner)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link) {
        bool same_key = !lease->pods && !lease_kind_of(lease)->passthrough && external_has_key(lease, asker, key);
        bool same_cgroup = lease_has_cgroup(lease, owner->cgroup_id);

        if (same_key && (pid_watch_has_exited(&lease->client) || !has_owner(lease, owner)))
            policy_end(engine->policy, &lease->model, END_EXITED, "it was started anew");
        if (lease->model.state >= LEASE_ENDING && (lease_is_external(&lease->model) || !same_cgroup))
            continue;
        if (same_key || same_cgroup)
            return lease;
    }
    return NULL;
}

void external_fill(struct lease *lease, const struct external_owner *owner, const char *key, const char *user_name,
                   const char *pod)
{
    struct request *request = &lease->model.request;

    lease->key = name_hash(key);
    lease->cgroup_id = owner->cgroup_id;
    lease->client.pidref = owner->init;
    if (!lease_kind_of(lease)->pod) {
        user_suggest_name(lease->user, user_name);
        lease_name_tenant(lease);
        return;
    }
    request->shared = pod && pod[0];
    /* Root runs containers for people who are strangers to each other. */
    if (lease->who.uid == 0)
        request->tenant.id = name_hash(request->shared ? pod : key) >> 2 | TENANT_CONTAINER;
}
