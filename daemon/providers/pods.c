#include "daemon/providers/pods.h"

#include "common/base/scope.h"
#include "daemon/engine/lease/access.h"
#include "daemon/engine/lease/grant.h"
#include "daemon/policy/tenant_id.h"
#include "daemon/providers/cgroup_watch.h"
#include "daemon/state/records.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static int check_name(const char *what, const char *name, size_t longest, struct error *error)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.");

    if (length == 0 || length > longest || name[length])
        return error_set(error, -EINVAL,
                         "'%.70s' is no name of a %s: give 1 to %zu lower-case letters, digits, '-' and '.'", name,
                         what, longest);
    return 0;
}

/* Such a lease would take the cgroup's rules away at its end. */
static int check_cgroup_is_free(const struct engine *engine, uint64_t cgroup_id, struct error *error)
{
    const struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link)
        if (cgroup_id && lease->cgroup_id == cgroup_id)
            return error_set(error, -EBUSY,
                             "cgroup %" PRIu64 " has lease %" PRIu64 ", which is no pod's: end that first", cgroup_id,
                             lease->model.id);
    return 0;
}

int pods_check(struct engine *engine, const struct external_asker *asker, const struct pod_request *asked,
               struct error *error)
{
    if (!external_may_schedule(asker))
        return error_set(error, -EPERM,
                         "only root, outside any container, may lease for a pod: run gpuvalet-kubelet on the host");
    if (check_name("namespace", asked->kube_namespace, NAMESPACE_MAX, error) < 0 ||
        check_name("pod", asked->name, OBJECT_NAME_MAX, error) < 0 ||
        (asked->claim && check_name("claim", asked->claim, OBJECT_NAME_MAX, error) < 0))
        return -EINVAL;
    if (!asked->uid[0])
        return error_set(error, -EINVAL, "a pod's lease needs the pod's UID");
    if (!engine->state->has_gate)
        return 0;
    cgroup_watch_review(engine);
    if (!asked->cgroup_id && asked->claim)
        return 0;

    AUTO_CLOSE int directory = cgroup_open_by_id(engine->host.cgroup_root, asked->cgroup_id);
    if (directory < 0 || asked->cgroup_id == cgroup_id(engine->host.cgroup_root))
        return error_set(error, -EINVAL,
                         "pod %s/%s has no cgroup %" PRIu64 " of its own: it has been removed, or the kubelet has "
                         "cgroupsPerQOS off",
                         asked->kube_namespace, asked->name, asked->cgroup_id);
    return check_cgroup_is_free(engine, asked->cgroup_id, error);
}

struct lease *pods_find_lease(const struct engine *engine, const char *key)
{
    uint64_t hash = name_hash(key);
    struct lease *lease;

    TAILQ_FOREACH(lease, &engine->state->leases, link)
        if (lease->pods && lease->key == hash && lease->model.state < LEASE_ENDING)
            return lease;
    return NULL;
}

bool pods_fill(struct lease *lease, const struct pod_request *asked)
{
    struct tenant *tenant = &lease->model.request.tenant;

    lease->key = name_hash(asked->key);
    tenant->id = name_hash(asked->uid) >> 2 | TENANT_CONTAINER;
    TEXT_FORMAT(tenant->name, "%s/%s", asked->kube_namespace, asked->name);
    return lease_set_pods(lease, asked->kube_namespace, asked->name, asked->claim);
}

static int check_belongs(const struct lease *lease, const struct pod_request *asked, struct error *error)
{
    const struct pod_group *group = lease->pods;
    uint64_t id = lease->model.id;

    if (strcmp(group->kube_namespace, asked->kube_namespace) != 0)
        return error_set(error, -EINVAL,
                         "lease %" PRIu64 " has that key and is another namespace's, so pod %s/%s cannot join it", id,
                         asked->kube_namespace, asked->name);
    if (strcmp(group->claim, asked->claim ? asked->claim : "") != 0)
        return error_set(error, -EINVAL, "lease %" PRIu64 " has that key and is for %s%s: use a key of your own", id,
                         group->claim[0] ? "claim " : "a pod without a claim", group->claim);
    if (!asked->cgroup_id || pod_find(group, asked->cgroup_id))
        return 0;
    if (group->count > 0 && !group->claim[0])
        return error_set(
            error, -EINVAL,
            "lease %" PRIu64 " has that key and is for another cgroup: pods share GPUs only through a claim", id);
    if (group->count == CLAIM_PODS_MAX)
        return error_set(error, -EBUSY, "claim %s/%s has %d pods, and can have no more: delete some",
                         group->kube_namespace, group->claim, CLAIM_PODS_MAX);
    return 0;
}

static int add_pod(struct lease *lease, const struct pod_request *asked, struct error *error)
{
    struct engine *engine = lease->engine;
    struct pod *pod = pod_add(lease->pods, asked->cgroup_id, asked->name);

    if (!pod)
        return error_set(error, -ENOMEM, "the daemon is out of memory: try again");

    int r = record_pod(engine->state, lease, pod);
    if (r < 0)
        error_set(error, r, "the daemon cannot store the pod: %m. An admin must free some space in %s",
                  engine->host.options.state_directory);
    else if (lease->work.gate_open)
        r = access_allow(lease, error);
    if (r < 0) {
        access_forget_cgroup(lease, pod->cgroup_id);
        record_drop(engine->state, &pod->record);
        pod_remove(lease->pods, pod);
    }
    return r;
}

int pods_join(struct lease *lease, const struct pod_request *asked, struct error *error)
{
    int r = check_belongs(lease, asked, error);

    if (r == 0 && asked->cgroup_id && !pod_find(lease->pods, asked->cgroup_id)) {
        r = add_pod(lease, asked, error);
        lease->engine->state->changed = true;
    }
    if (r < 0)
        return r;
    if (lease->model.state == LEASE_ACTIVE)
        grant_announce_pods(lease);
    cgroup_watch_review(lease->engine);
    return 0;
}
