#include "client/kubelet/claim_lease.h"

#include "client/container/document.h"
#include "client/kubelet/api_server.h"
#include "client/kubelet/claim_files.h"
#include "client/kubelet/lease.h"
#include "client/output/output.h"
#include "common/base/clock.h"
#include "common/base/file.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static int fetch(const struct options *options, const char *kube_namespace, const char *name, json_object **document,
                 struct error *error)
{
    return api_request(options, "GET",
                       format("/apis/resource.k8s.io/v1/namespaces/%s/resourceclaims/%s", kube_namespace, name), NULL,
                       document, error);
}

static int take_lease(const struct options *options, const struct claim *claim, const struct pod *pod,
                      uint64_t deadline, struct error *error)
{
    const char *devices[CLAIM_DEVICES_MAX];
    struct lease_request request = {.key = claim->uid,
                                    .pod = pod,
                                    .claim = claim->name,
                                    .devices = devices,
                                    .power = claim->power,
                                    .deadline = deadline,
                                    .receipt_path = claim_receipt_path(options, claim->uid)};

    for (size_t i = 0; i < claim->device_count; i++)
        if (!claim->devices[i].admin_access)
            devices[request.device_count++] = claim->devices[i].name;
    return request.device_count > 0 ? lease_take(&request, error) : 0;
}

/* The kubelet does not say which pod it prepares the claim for, but it has made that pod's cgroup. */
static int find_pod(const struct options *options, json_object *document, const struct claim *claim, struct pod *pod,
                    struct error *error)
{
    json_object *consumers = claim_reserved_for(document);
    int r = error_set(error, -ESRCH, "claim %s is reserved for no pod: make the pod anew", claim->name);

    for (size_t i = 0; r < 0 && i < list_length(consumers); i++) {
        json_object *consumer = json_object_array_get_idx(consumers, i);
        const char *name = member_text(consumer, "name");
        const char *uid = member_text(consumer, "uid");

        if (!is_object_name(name) || !is_uid(uid))
            continue;
        TEXT_FORMAT(pod->kube_namespace, "%s", claim->kube_namespace);
        TEXT_FORMAT(pod->name, "%s", name);
        TEXT_FORMAT(pod->uid, "%s", uid);
        r = pod_find_cgroup(options, pod, error);
    }
    return r;
}

static int refuse_overlap(const struct pod *pod, const struct claim *claim, const char *device, struct error *error)
{
    return error_set(error, -EDEADLK,
                     "pod %s/%s would wait for itself, as it has %s both as " RESOURCE_NAME " and through claim %s: "
                     "make the pod anew, asking in only one way",
                     pod->kube_namespace, pod->name, device, claim->name);
}

static int check_checkpoint(const struct options *options, const struct claim *claim, const struct pod *pod,
                            struct error *error)
{
    struct error ignored; /* a node that has had no pod with amd.com/gpu may have no checkpoint */
    json_object *checkpoint = checkpoint_load(options, &ignored);
    int r = 0;

    for (size_t i = 0; r == 0 && i < claim->device_count; i++) {
        const struct claim_device *device = &claim->devices[i];
        struct assignment assignment;

        if (!device->admin_access && checkpoint_find(checkpoint, device->name, &assignment, &ignored) == 0 &&
            strcmp(assignment.pod_uid, pod->uid) == 0)
            r = refuse_overlap(pod, claim, device->name, error);
    }
    json_object_put(checkpoint);
    return r;
}

int claim_prepare(const struct options *options, const char *kube_namespace, const char *name, const char *uid,
                  json_object **document, struct claim *claim, struct error *error)
{
    struct pod pod;
    int r = fetch(options, kube_namespace, name, document, error);

    if (r == 0 && !claim_has_uid(*document, uid))
        return error_set(error, -ESTALE, "claim %s has been replaced by another of its name: make the pod anew", name);
    r = r < 0 ? r : claim_read(*document, claim, error);
    for (size_t i = 0; r == 0 && i < claim->device_count; i++)
        if (strcmp(claim->devices[i].pool, options->node) != 0)
            r = error_set(error, -EINVAL, "claim %s has a device of node %.100s, not of %s: check --node", name,
                          claim->devices[i].pool, options->node);
    r = r < 0 ? r : find_pod(options, *document, claim, &pod, error);
    r = r < 0 ? r : check_checkpoint(options, claim, &pod, error);
    /* Before the lease, so that no lease is left with no copy to find it by. */
    r = r < 0 ? r : claim_copy_write(options, claim, *document, error);
    r = r < 0 ? r : take_lease(options, claim, &pod, 0, error);
    return r < 0 ? r : claim_spec_write(options, claim, error);
}

int claim_unprepare(const struct options *options, const char *uid, struct error *error)
{
    int r = lease_release(uid, error);

    if (r == 0)
        claim_files_remove(options, uid);
    return r;
}

static int load_copy(const char *path, json_object **document, struct claim *claim, struct error *error)
{
    const char *problem = NULL;

    *document = document_load(path, &problem);
    if (*document)
        return claim_read(*document, claim, error);
    error_set(error, -ENOENT, "the claim is not prepared (%s): restart the kubelet", problem);
    return -ENOENT;
}

static int find_container_pod(const struct options *options, struct pod *pod, struct error *error)
{
    const char *problem = NULL;
    json_object *state = document_read(STDIN_FILENO, "the container's state", &problem);
    int64_t pid = member_number(state, "pid", 0);
    char cgroup[PATH_MAX];

    json_object_put(state);
    if (pid <= 0)
        return error_set(error, -EINVAL, "%s: only a container runtime gives --hook",
                         problem ? problem : "the container's state has no pid");
    if (file_read(cgroup, sizeof(cgroup), "/proc/%" PRId64 "/cgroup", pid) < 0 || !pod_from_cgroup_path(cgroup, pod))
        return error_set(error, -EACCES, "process %" PRId64 " is in no pod's cgroup, and a claim is only for pods",
                         pid);
    return pod_find(options, pod, error);
}

/* Each attempt loads the copy, so that a claim that was unprepared meanwhile is not leased again. */
static int add_pod(const struct options *options, const char *uid, const struct pod *pod, uint64_t deadline,
                   struct error *error)
{
    json_object *document = NULL;
    struct claim claim = {0};
    int r = load_copy(claim_copy_path(options, uid), &document, &claim, error);

    if (r == 0 && strcmp(pod->kube_namespace, claim.kube_namespace) != 0)
        r = error_set(error, -EACCES, "pod %s/%s cannot use another namespace's claim", pod->kube_namespace, pod->name);
    r = r < 0 ? r : take_lease(options, &claim, pod, deadline, error);
    json_object_put(document);
    return r;
}

int claim_add_pod(const struct options *options, const char *uid, struct error *error)
{
    uint64_t deadline = monotonic_ms() + options->hook_timeout_ms;
    struct pod pod = {0};

    if (!is_uid(uid))
        return error_set(error, -EINVAL, "--hook takes a claim's UID, not '%s'", uid);
    int r = find_container_pod(options, &pod, error);
    if (r < 0)
        return r;
    while ((r = add_pod(options, uid, &pod, deadline, error)) == LEASE_ASK_AGAIN)
        continue;
    return r;
}

static bool is_reserved_for(json_object *document, const struct pod *pod)
{
    json_object *consumers = claim_reserved_for(document);

    for (size_t i = 0; i < list_length(consumers); i++) {
        const char *uid = member_text(json_object_array_get_idx(consumers, i), "uid");

        if (uid && strcmp(uid, pod->uid) == 0)
            return true;
    }
    return false;
}

struct prepared_claim {
    json_object *document;
    struct claim claim;
};

/* Stops at the first visit that fails. A copy that cannot be loaded, as when it has just been removed, is skipped. */
static int visit_prepared_claims(const struct options *options,
                                 int (*visit)(const struct prepared_claim *prepared, const void *context,
                                              struct error *error),
                                 const void *context, struct error *error)
{
    glob_t copies;
    int r = 0;

    if (glob(claim_copy_path(options, "*"), GLOB_NOSORT, NULL, &copies) != 0)
        return 0;
    for (size_t i = 0; r == 0 && i < copies.gl_pathc; i++) {
        struct prepared_claim prepared = {0};

        if (load_copy(copies.gl_pathv[i], &prepared.document, &prepared.claim, error) == 0)
            r = visit(&prepared, context, error);
        json_object_put(prepared.document);
    }
    globfree(&copies);
    return r;
}

struct overlap_check {
    const struct pod *pod;
    const struct assignment *assignment;
};

static int check_overlap(const struct prepared_claim *prepared, const void *context, struct error *error)
{
    const struct overlap_check *check = context;
    const struct claim *claim = &prepared->claim;

    if (!is_reserved_for(prepared->document, check->pod))
        return 0;
    for (size_t i = 0; i < claim->device_count; i++)
        if (!claim->devices[i].admin_access && assignment_has(check->assignment, claim->devices[i].name))
            return refuse_overlap(check->pod, claim, claim->devices[i].name, error);
    return 0;
}

int claims_check_overlap(const struct options *options, const struct pod *pod, const struct assignment *assignment,
                         struct error *error)
{
    return visit_prepared_claims(options, check_overlap, &(struct overlap_check){pod, assignment}, error);
}

bool is_claimed_with_no_pod(const struct gpuvalet_gpu *gpu)
{
    return gpuvalet_gpu_claim(gpu) && gpuvalet_gpu_pod_count(gpu) == 0;
}

/* A node's own credentials get 403 for a claim that none of its pods uses. If that has another cause, no harm is done:
 * the files stay, and the hook leases again. */
static int release_if_unused(const struct options *options, const struct claim *claim, struct error *error)
{
    json_object *now = NULL;
    int r = fetch(options, claim->kube_namespace, claim->name, &now, error);
    bool gone = r == -ENOENT || (r == 0 && !claim_has_uid(now, claim->uid));
    bool unused = gone || r == -EACCES || (r == 0 && list_length(claim_reserved_for(now)) == 0);

    json_object_put(now);
    if (!unused)
        return r;
    say("ending the lease of claim %s/%s, which no pod uses", claim->kube_namespace, claim->name);
    return gone ? claim_unprepare(options, claim->uid, error) : lease_release(claim->uid, error);
}

static bool is_claim_of(const struct claim *claim, const struct gpuvalet_gpu *gpu)
{
    const char *prefix = format("%s/", claim->kube_namespace);

    return strcmp(claim->name, gpuvalet_gpu_claim(gpu)) == 0 &&
           strncmp(gpuvalet_gpu_pod(gpu), prefix, strlen(prefix)) == 0;
}

struct use_check {
    const struct options *options;
    const struct gpuvalet_gpu *gpu;
};

static int check_use(const struct prepared_claim *prepared, const void *context, struct error *error)
{
    const struct use_check *check = context;

    return is_claim_of(&prepared->claim, check->gpu) ? release_if_unused(check->options, &prepared->claim, error) : 0;
}

int claim_release_if_unused(const struct options *options, const struct gpuvalet_gpu *gpu, struct error *error)
{
    return visit_prepared_claims(options, check_use, &(struct use_check){options, gpu}, error);
}
