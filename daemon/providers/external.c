/* Leases that a scheduler's prolog or a container engine's hook asks for on behalf of a cgroup. */
#include "daemon/api/requests.h"

#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

const char *behalf_mistake(const Wire__Acquire *acquire)
{
    const Wire__Behalf *behalf = acquire->behalf;
    bool batch = acquire->kind == WIRE__LEASE_KIND__KIND_BATCH;

    if (!batch && acquire->kind != WIRE__LEASE_KIND__KIND_CONTAINER)
        return behalf ? "only a batch or container lease can be on another's behalf" : NULL;
    if (!behalf || !behalf->key[0])
        return "a batch or container lease needs the job's or the container's id as its key";
    if (batch && (!behalf->has_uid || behalf->uid >= CONTAINED_ROOT))
        return "a batch lease needs the uid of the job's user";
    if (!batch && (behalf->pid == 0 || behalf->pid > INT_MAX))
        return "a container's lease needs the pid of its first process";
    return NULL;
}

/* A daemon that only keeps the books may run as an ordinary user. */
static bool may_schedule(uid_t asker)
{
    return asker == 0 || asker == geteuid();
}

bool tenancy_is_for(const struct tenancy *tenancy, uid_t asker, const char *key)
{
    return lease_is_external(&tenancy->lease) && tenancy->key == name_hash(key) &&
           (tenancy->lease.request.kind == LEASE_BATCH ? may_schedule(asker) : asker == tenancy->who.uid);
}

bool cgroup_has_other_tenancy(const struct tenancy *tenancy)
{
    const struct policy_lease *other;

    if (lease_is_external(&tenancy->lease))
        TAILQ_FOREACH(other, &tenancy->server->policy.granted, link)
            if (other != &tenancy->lease && tenancy_of(other)->cgroup_id == tenancy->cgroup_id)
                return true;
    return false;
}

static bool cgroup_has_gone(const struct server *server, uint64_t id)
{
    AUTO_CLOSE int cgroup = cgroup_open_by_id(server->cgroup_root, id);

    return cgroup == -ESTALE || cgroup == -ENOENT;
}

/* Nothing tells of a cgroup's removal, and an epilog does not run if the scheduler's daemon dies. */
static void end_vanished_jobs(struct server *server)
{
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link)
        if (tenancy->lease.request.kind == LEASE_BATCH && tenancy->cgroup_id &&
            cgroup_has_gone(server, tenancy->cgroup_id))
            policy_end(&server->policy, &tenancy->lease, END_EXITED, "its job went away with no epilog");
}

static int resolve_job(struct peer *peer, const Wire__Behalf *behalf, struct principal *principal, struct error *error)
{
    struct server *server = peer->server;

    if (!may_schedule(peer->who.uid) || peer->who.stranger)
        return error_set(error, -EPERM,
                         "only root may lease for a batch job: this command is for the scheduler's prolog");
    principal->who =
        (struct credentials){.uid = behalf->uid, .group_count = behalf->n_groups, .groups = behalf->groups};
    if (!server_has_gate(server))
        return 0;
    end_vanished_jobs(server);
    principal->cgroup_id = behalf->cgroup;
    AUTO_CLOSE int cgroup = cgroup_open_by_id(server->cgroup_root, behalf->cgroup);
    if (cgroup < 0 || behalf->cgroup == cgroup_id(server->cgroup_root))
        return error_set(error, -EINVAL, "cgroup %" PRIu64 " is no job's: the scheduler must give each job a cgroup",
                         behalf->cgroup);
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

static int resolve_container(const struct peer *peer, pid_t pid, struct principal *principal, struct error *error)
{
    const struct server *server = peer->server;
    AUTO_CLOSE int init = process_open(pid);
    char path[PATH_MAX] = "";

    if (peer->who.stranger)
        return error_set(error, -EPERM,
                         "%s in a container cannot lease for another container: run the hook on the host",
                         peer->who.uid == CONTAINED_ROOT ? "root" : "a user");
    if (server_has_gate(server) && thread_cgroup_path(pid, path, sizeof(path)) == 0)
        principal->cgroup_id = cgroup_id_at(server->cgroup_root, path);
    /* After the path, so that it was this process's. */
    if (init < 0 || pidref_make(pid, init, &principal->init) < 0)
        return error_set(error, -ESRCH, "the container's first process, %d, has gone: start the container again", pid);
    if (!server_has_gate(server))
        return 0;
    if (!principal->cgroup_id || is_at_or_below(peer->pid, path) ||
        principal->cgroup_id == cgroup_id(server->cgroup_root))
        return error_set(error, -EINVAL,
                         "the container has no cgroup of its own to lease to: let the engine make one, which without "
                         "root needs a login with `systemd --user`");
    if (peer->who.uid != 0 && !is_delegated_to(path, peer->who.uid))
        return error_set(error, -EPERM,
                         "process %d is not below user@%u.service, so it is not in a container of %s's: use the "
                         "engine's systemd cgroup manager",
                         pid, peer->who.uid, peer->account->name);
    return 0;
}

static bool is_same_principal(const struct tenancy *tenancy, const struct principal *principal)
{
    return tenancy->cgroup_id == principal->cgroup_id && tenancy->who.uid == principal->who.uid &&
           (!principal->init.pid || tenancy->client.pidref.pid == principal->init.pid);
}

static void repeat(struct peer *peer, const Wire__Acquire *acquire, struct tenancy *tenancy)
{
    struct device_set named;

    if (!request_names_devices(peer, acquire->gpus, acquire->n_gpus, &named))
        return;
    if (memcmp(&named, &tenancy->lease.request.named, sizeof(named)) == 0)
        tenancy_attach(peer, tenancy);
    else
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "it already has lease %" PRIu64 ", of other GPUs: end that first",
                    tenancy->lease.id);
}

/* The gate keeps one set of rights for a cgroup, so a cgroup has one lease. */
static bool is_new(struct peer *peer, const Wire__Acquire *acquire, const struct principal *principal)
{
    struct server *server = peer->server;
    struct tenancy *tenancy;

    TAILQ_FOREACH(tenancy, &server->tenancies, link) {
        bool same_key = tenancy_is_for(tenancy, peer->who.uid, acquire->behalf->key);
        bool same_cgroup = principal->cgroup_id && tenancy->cgroup_id == principal->cgroup_id;
        if (same_key && (vigil_is_over(&tenancy->client) || !is_same_principal(tenancy, principal)))
            policy_end(&server->policy, &tenancy->lease, END_EXITED, "it was started anew");
        if (tenancy->lease.state >= LEASE_ENDING && (lease_is_external(&tenancy->lease) || !same_cgroup))
            continue;
        if (same_key)
            repeat(peer, acquire, tenancy);
        else if (same_cgroup)
            peer_refuse(peer, WIRE__ERROR__CODE__BUSY,
                        "its cgroup already has lease %" PRIu64 ": give it one of its own", tenancy->lease.id);
        if (same_key || same_cgroup)
            return false;
    }
    return true;
}

bool behalf_resolve(struct peer *peer, const Wire__Acquire *acquire, struct principal *principal)
{
    struct error error;
    int r = acquire->kind == WIRE__LEASE_KIND__KIND_BATCH
                ? resolve_job(peer, acquire->behalf, principal, &error)
                : resolve_container(peer, (pid_t)acquire->behalf->pid, principal, &error);

    if (r < 0)
        peer_refuse(peer, r == -EPERM ? WIRE__ERROR__CODE__DENIED : WIRE__ERROR__CODE__INVALID, "%s", error.text);
    return r == 0 && is_new(peer, acquire, principal);
}

void behalf_fill(struct tenancy *tenancy, const Wire__Behalf *behalf, const struct principal *principal)
{
    struct request *request = &tenancy->lease.request;

    tenancy->key = name_hash(behalf->key);
    tenancy->cgroup_id = principal->cgroup_id;
    tenancy->client.pidref = principal->init;
    if (request->kind != LEASE_CONTAINER) {
        account_suggest_name(tenancy->account, behalf->user);
        tenancy_name(tenancy);
        return;
    }
    request->shared = behalf->pod && behalf->pod[0];
    /* Root runs containers for people who are strangers to each other. */
    if (tenancy->who.uid == 0)
        request->tenant.id = name_hash(request->shared ? behalf->pod : behalf->key) >> 2 | TENANT_CONTAINER;
}
