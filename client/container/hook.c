/* gpuvalet-oci-hook: at createRuntime it leases the managed GPUs that a container was given, and at poststop it gives
 * them back. The runtime passes the container's state on standard input. */
#include "client/container/render_nodes.h"
#include "client/lib/lease/lease.h"
#include "client/output/output.h"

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
static bool is_unheard(void)
{
    struct stat ours;
    struct stat null;

    return fstat(STDERR_FILENO, &ours) == 0 && stat("/dev/null", &null) == 0 && S_ISCHR(ours.st_mode) &&
           ours.st_rdev == null.st_rdev;
}

static int tell(int status, const char *message)
{
    if (is_unheard())
        syslog(status == EX_OK ? LOG_NOTICE : LOG_ERR, "%s", safe(message));
    else
        say("%s", message);
    return status;
}

static int refuse(const struct container *container, int status, const char *reason)
{
    return tell(status, format("container %.*s cannot have its GPUs: %s", SHORT_ID_LENGTH, container->id, reason));
}

/* An id is unique only within one engine and one of containerd's namespaces. A bundle's path tells those apart. */
static char *key_of(const struct container *container)
{
    return (char *)format("%s at %s", container->id, container->bundle);
}

/* A pod's containers have different bundles, but the same folder above the one that the id names. */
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

static bool has_minor(const struct given *given, uint32_t minor)
{
    return minor < DRM_MINORS && given->minors[minor];
}

static void name_managed_units(const Wire__Status *status, const struct given *given, Wire__Acquire *acquire)
{
    acquire->gpus = must(calloc(status->n_gpus + 1, sizeof(*acquire->gpus)));
    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *unit = status->gpus[i];

        if (unit->mode == WIRE__UNIT__MODE__MANAGED && unit->has_render_minor && has_minor(given, unit->render_minor))
            acquire->gpus[acquire->n_gpus++] = unit->id;
    }
}

/* A name means other nodes after a hot-plug or a partition switch, which may come between two requests. */
static bool is_what_was_asked(const Wire__Lease *grant, const Wire__Acquire *acquire, const struct given *given)
{
    for (size_t i = 0; i < grant->n_gpus; i++)
        if (!has_minor(given, grant->gpus[i]->render_minor))
            return false;
    return grant->n_gpus == acquire->n_gpus;
}

static int lease_units(const struct container *container, const struct given *given, Wire__Acquire *acquire)
{
    struct gpuvalet_lease *lease = NULL;
    int r = lease_start(acquire, &lease);

    if (r == 0)
        r = gpuvalet_lease_wait(lease, GRANT_TIMEOUT_MS);
    int status = r < 0 ? refuse(container, exit_status_of(r), gpuvalet_error()) : EX_OK;
    if (r == 0 && !is_what_was_asked(lease->grant, acquire, given))
        status = refuse(container, EX_TEMPFAIL, "this host's GPUs changed while it started; start it again");
    if (status != EX_OK) {
        gpuvalet_lease_free(lease);
        return status;
    }
    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        tell(EX_OK, format("container %.*s: %s", SHORT_ID_LENGTH, container->id, notice));
    lease_abandon(lease);
    return EX_OK;
}

static int take_gpus(const struct container *container, const struct given *given)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    Wire__Behalf behalf = WIRE__BEHALF__INIT;
    Wire__Acquire acquire = WIRE__ACQUIRE__INIT;
    struct reply reply = REPLY_INIT;
    int status = EX_OK;

    behalf.key = key_of(container);
    behalf.has_pid = true;
    behalf.pid = (uint32_t)container->pid;
    behalf.pod = (char *)pod_of(container);
    acquire.kind = WIRE__LEASE_KIND__KIND_CONTAINER;
    acquire.behalf = &behalf;
    acquire.has_wait_ms = true; /* of 0, which still waits out a hand-over */
    acquire.note = (char *)note_of(container);
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    query.has_fresh = query.fresh = true; /* the kernel sends no event when another tool switches partitions */

    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &reply);
    if (r < 0)
        status = refuse(container, exit_status_of(r), gpuvalet_error());
    else if (!reply.message->status)
        status = refuse(container, EX_UNAVAILABLE, "gpuvaletd's answer holds no status");
    else
        name_managed_units(reply.message->status, given, &acquire);
    if (acquire.n_gpus > 0)
        status = lease_units(container, given, &acquire);
    free((void *)acquire.gpus);
    reply_free(&reply);
    return status;
}

/* The lease ends with the container anyway. This makes sure of it before a restart, and never holds up a removal. */
static int give_back(const struct container *container)
{
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    release.key = key_of(container);
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &reply);
    reply_free(&reply);
    if (r < 0 && r != -ENOENT)
        tell(EX_OK, format("the lease of container %.*s is left to end by itself: %s", SHORT_ID_LENGTH, container->id,
                           gpuvalet_error()));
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
    struct given given;
    json_object *config = document_load(format("%s/config.json", container->bundle), &problem);

    if (!config)
        return container->stopped ? give_back(container) : refuse(container, EX_DATAERR, problem);
    given_find(config, container->bundle, &given);
    json_object_put(config);
    if (!given.any)
        return EX_OK;
    return container->stopped ? give_back(container) : take_gpus(container, &given);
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
        status = tell(EX_DATAERR, format("%s; the hook belongs at createRuntime and poststop", problem));
    else
        status = serve(&container);
    json_object_put(state);
    scratch_free();
    return status;
}
