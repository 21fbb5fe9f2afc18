/* gpuvalet-oci-hook: at createRuntime it leases the managed GPUs that a container was given, and at poststop it gives
 * them back. The runtime passes the container's state on standard input. */
#include "client/container/choices.h"
#include "client/ipc/feed.h"
#include "client/output/output.h"

#include <gpuvalet.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

enum {
    GRANT_TIMEOUT_MS = 90000, /* the daemon gives up sooner; this is for one that has stopped answering */
    SHORT_ID_LENGTH = 12,
    NAME_COLUMNS = 48
};

struct container {
    const char *id;
    const char *bundle;
    int64_t pid;
    bool stopped;
    json_object *annotations;
};

/* crun sends a hook's output to /dev/null, and reports only its status. */
static bool stderr_is_discarded(void)
{
    struct stat ours;
    struct stat null;

    return fstat(STDERR_FILENO, &ours) == 0 && stat("/dev/null", &null) == 0 && S_ISCHR(ours.st_mode) &&
           ours.st_rdev == null.st_rdev;
}

static int log_message(int status, const char *message)
{
    if (stderr_is_discarded())
        syslog(status == EX_OK ? LOG_NOTICE : LOG_ERR, "%s", safe(message));
    else
        say("%s", message);
    return status;
}

static int refuse(const struct container *container, int status, const char *reason)
{
    return log_message(status,
                       format("container %.*s cannot have its GPUs: %s", SHORT_ID_LENGTH, container->id, reason));
}

/* An id is unique only within one engine and one of containerd's namespaces. A bundle's path tells those apart. */
static const char *key_of(const struct container *container)
{
    return format("%s at %s", container->id, container->bundle);
}

/* Qualifies a pod's id with the bundle's path up to the container's id, which all of the pod's containers share. */
static const char *with_namespace(const struct container *container, const char *pod)
{
    const char *path = format("%s/", container->bundle);
    const char *own = format("/%s/", container->id);
    const char *end = path;

    for (const char *next = path; (next = strstr(next, own)); next++)
        end = next;
    return format("%s in %.*s", pod, (int)(end - path), path);
}

/* Each engine sets one of these, and may pass on the other from the pod's owner. */
static const char *pod_of(const struct container *container)
{
    const char *containerd = member_text(container->annotations, "io.kubernetes.cri.sandbox-id");
    const char *podman = member_text(container->annotations, "io.kubernetes.cri-o.SandboxID");
    const char *pod = containerd ? containerd : podman;

    return pod && *pod && (!podman || strcmp(pod, podman) == 0) ? with_namespace(container, pod) : NULL;
}

static const char *note_of(const struct container *container)
{
    const char *space = member_text(container->annotations, "io.kubernetes.cri.sandbox-namespace");
    const char *pod = member_text(container->annotations, "io.kubernetes.cri.sandbox-name");
    const char *note = format("container %.*s", SHORT_ID_LENGTH, container->id);

    return space && pod ? format("%s of pod %s/%s", note, clip(space, NAME_COLUMNS), clip(pod, NAME_COLUMNS)) : note;
}

/* An id means another node after a hot-plug or a partition switch, which may come between the status and the grant. */
static bool is_what_was_asked(struct gpuvalet_lease *lease, size_t count, const struct render_nodes *nodes)
{
    for (size_t i = 0; i < gpuvalet_lease_gpu_count(lease); i++)
        if (!render_nodes_have(nodes, (uint32_t)gpuvalet_lease_gpu_render_minor(lease, i)))
            return false;
    return gpuvalet_lease_gpu_count(lease) == count;
}

/* Without `ids`, the daemon chooses one GPU. */
static int acquire(const struct container *container, const char *ids, uint64_t deadline, struct gpuvalet_lease **lease)
{
    struct gpuvalet_request *request;
    int r = gpuvalet_request_new(&request);

    if (r == 0)
        r = gpuvalet_request_set_key(request, key_of(container));
    if (r == 0)
        r = gpuvalet_request_set_container(request, (uint32_t)container->pid, pod_of(container));
    if (r == 0)
        r = gpuvalet_request_set_note(request, note_of(container));
    if (r == 0 && ids)
        r = gpuvalet_request_set_gpus(request, ids);
    if (r == 0) {
        gpuvalet_request_set_wait(request, 0); /* which still waits out a hand-over */
        r = gpuvalet_lease_start(GPUVALET_CONTAINER, request, lease);
    }
    gpuvalet_request_free(request);
    return r < 0 ? r : gpuvalet_lease_wait(*lease, deadline_left(deadline));
}

/* Of several refusals, the one to tell is that of a GPU which may be free later. */
static int acquire_first(const struct container *container, const struct choices *choices,
                         struct gpuvalet_lease **lease, const char **refusal)
{
    uint64_t deadline = deadline_after(GRANT_TIMEOUT_MS);
    int status = EX_OK;

    for (size_t i = 0; i < choices->count && (i == 0 || deadline_left(deadline) > 0); i++) {
        int r = acquire(container, choices->ids[i], deadline, lease);

        if (r == 0)
            return EX_OK;
        if (status != EX_TEMPFAIL) {
            status = exit_status_of(r);
            *refusal = format("%s", gpuvalet_error());
        }
        gpuvalet_lease_free(*lease);
        *lease = NULL;
    }
    return status;
}

static int lease_gpus(const struct container *container, const struct render_nodes *nodes,
                      const struct choices *choices)
{
    struct gpuvalet_lease *lease = NULL;
    const char *refusal = NULL;
    int status = acquire_first(container, choices, &lease, &refusal);

    if (status == EX_TEMPFAIL && nodes->wants_one)
        refusal = format("no GPU is free for it: %s", refusal);
    if (status != EX_OK)
        return refuse(container, status, refusal);
    if (!is_what_was_asked(lease, choices->size, nodes)) {
        gpuvalet_lease_free(lease);
        return refuse(container, EX_TEMPFAIL, "this host's GPUs changed while it started; start it again");
    }
    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        log_message(EX_OK, format("container %.*s: %s", SHORT_ID_LENGTH, container->id, notice));
    gpuvalet_lease_detach(lease);
    return EX_OK;
}

static int lease_managed_gpus(const struct container *container, const struct render_nodes *nodes)
{
    struct reply reply = REPLY_INIT;
    struct choices choices = {0};
    /* Fresh, because the daemon follows another tool's partition switch only after a pause. */
    int r = status_ask(true, &reply);

    if (r == 0)
        choices_find(reply.message->status, nodes, (uint32_t)container->pid, &choices);
    reply_free(&reply);
    if (r < 0)
        return refuse(container, exit_status_of(r), client_error());
    return choices.count > 0 ? lease_gpus(container, nodes, &choices) : EX_OK;
}

/* The lease ends with the container anyway. This makes sure of it before a restart, and never holds up a removal. */
static int release_gpus(const struct container *container)
{
    int r = gpuvalet_release_by_key(key_of(container), ANSWER_TIMEOUT_MS, NULL);

    if (r < 0 && r != -ENOENT)
        log_message(EX_OK, format("the lease of container %.*s is left to end by itself: %s", SHORT_ID_LENGTH,
                                  container->id, gpuvalet_error()));
    return EX_OK;
}

static const char *read_state(json_object *state, struct container *container)
{
    const char *status = member_text(state, "status");

    *container = (struct container){.id = member_text(state, "id"),
                                    .bundle = member_text(state, "bundle"),
                                    .pid = member_number(state, "pid", 0),
                                    .stopped = status && strcmp(status, "stopped") == 0,
                                    .annotations = member(state, "annotations", json_type_object)};
    if (!container->id || !*container->id)
        return "id";
    if (!status)
        return "status";
    if (!container->bundle || !*container->bundle)
        return "bundle";
    return container->stopped || (container->pid > 0 && container->pid <= INT32_MAX) ? NULL : "pid";
}

/* A container without a render node never depends on the daemon. */
static int serve(const struct container *container)
{
    const char *problem = NULL;
    struct render_nodes nodes;
    json_object *config = document_load(format("%s/config.json", container->bundle), &problem);

    if (!config)
        return container->stopped ? release_gpus(container) : refuse(container, EX_DATAERR, problem);
    render_nodes_find(config, container->bundle, &nodes);
    json_object_put(config);
    if (!nodes.any)
        return EX_OK;
    return container->stopped ? release_gpus(container) : lease_managed_gpus(container, &nodes);
}

int main(int argc, char **argv)
{
    struct container container;
    const char *problem = NULL;
    int status;

    (void)argv;
    if (argc > 1 || isatty(STDIN_FILENO))
        usage_error("only a container runtime runs gpuvalet-oci-hook, with no argument and a container's state on "
                    "standard input; see gpuvalet-runc(1)");
    openlog("gpuvalet-oci-hook", 0, LOG_USER);
    json_object *state = document_read(STDIN_FILENO, "the container's state", &problem);
    const char *lacking = state ? read_state(state, &container) : NULL;
    if (lacking)
        problem = format("the container's state has no valid \"%s\"", lacking);
    if (!state || lacking)
        status = log_message(EX_DATAERR, format("%s; the hook belongs at createRuntime and poststop", problem));
    else
        status = serve(&container);
    json_object_put(state);
    scratch_free();
    return status;
}
