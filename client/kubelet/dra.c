#include "client/kubelet/dra.h"

#include "client/kubelet/claim_files.h"
#include "client/kubelet/claim_lease.h"
#include "client/kubelet/devices.h"
#include "client/kubelet/lease.h"
#include "client/kubelet/names.h"
#include "client/kubelet/registration.h"
#include "client/output/output.h"
#include "proto/arena.h"

#include <time.h>

#define HEALTH_TOPIC "health"

enum {
    CLAIMS_MAX = 128,
    UNUSED_CLAIMS_SECONDS = 60
};

static void get_info(struct grpc_call *call, const void *request, void *context)
{
    (void)request, (void)context;
    registration_describe(call, "DRAPlugin", DRIVER_NAME, "v1.DRAPlugin");
}

static char **list_of_one(struct arena *arena, const char *text)
{
    char **list = must(arena_alloc(arena, sizeof(*list)));

    list[0] = must(arena_copy_text(arena, text));
    return list;
}

static int prepare_one(const struct options *options, const Kubelet__Claim *asked, struct arena *arena,
                       Kubelet__ClaimResult *result, struct error *error)
{
    json_object *document = NULL;
    struct claim claim;
    int r = claim_prepare(options, asked->namespace_, asked->name, asked->uid, &document, &claim, error);

    result->devices = must(arena_alloc(arena, CLAIM_DEVICES_MAX * sizeof(Kubelet__ClaimDevice *)));
    for (size_t i = 0; r == 0 && i < claim.device_count; i++) {
        Kubelet__ClaimDevice *device = must(arena_new_message(arena, &kubelet__claim_device__descriptor));

        device->pool_name = (char *)options->node;
        device->device_name = must(arena_copy_text(arena, claim.devices[i].name));
        device->n_request_names = device->n_cdi_device_ids = 1;
        device->request_names = list_of_one(arena, claim_main_request(&claim.devices[i]));
        device->cdi_device_ids = list_of_one(arena, claim_cdi_device(&claim, i));
        result->devices[result->n_devices++] = device;
    }
    json_object_put(document);
    return r;
}

/* The kubelet asks again for all of the claims if one fails, so the first failure ends the call. */
static int work_on_claims(const struct options *options, const Kubelet__Claims *asked, bool prepare,
                          struct task_result *result)
{
    struct arena arena = ARENA(SIZE_MAX);
    Kubelet__ClaimEntry *entries[CLAIMS_MAX];
    Kubelet__ClaimResults reply = KUBELET__CLAIM_RESULTS__INIT;
    int r = 0;

    reply.claims = entries;
    for (size_t i = 0; r == 0 && i < asked->n_claims; i++) {
        Kubelet__ClaimEntry *entry = must(arena_new_message(&arena, &kubelet__claim_entry__descriptor));

        entry->uid = asked->claims[i]->uid;
        entry->result = must(arena_new_message(&arena, &kubelet__claim_result__descriptor));
        entries[reply.n_claims++] = entry;
        r = prepare ? prepare_one(options, asked->claims[i], &arena, entry->result, &result->error)
                    : claim_unprepare(options, entry->uid, &result->error);
    }
    r = r < 0 ? r : task_set_reply(result, &reply.base);
    arena_free(&arena);
    return r;
}

static int prepare_work(void *context, const void *input, struct task_result *result)
{
    return work_on_claims(&((const struct plugin *)context)->options, input, true, result);
}

static int unprepare_work(void *context, const void *input, struct task_result *result)
{
    return work_on_claims(&((const struct plugin *)context)->options, input, false, result);
}

/* The opposite work on the same claims is stopped first, so that no lease is taken after its release, or the reverse.
 * Pods that share a claim may prepare it side by side. */
static void start_work(struct plugin *plugin, struct grpc_call *call, const Kubelet__Claims *asked, const char *verb,
                       const char *opposite, const struct task_kind *kind)
{
    const char *name = verb;

    if (asked->n_claims > CLAIMS_MAX) {
        grpc_fail(call, GRPC_RESOURCE_EXHAUSTED, format("a pod may have at most %d claims of GPUs", CLAIMS_MAX));
        return;
    }
    for (size_t i = 0; i < asked->n_claims; i++) {
        const Kubelet__Claim *claim = asked->claims[i];

        if (!is_namespace(claim->namespace_) || !is_object_name(claim->name) || !is_uid(claim->uid)) {
            grpc_fail(call, GRPC_INVALID_ARGUMENT, "a claim's namespace, name or UID is not valid in Kubernetes");
            return;
        }
        name = format("%s %s", name, claim->uid);
    }
    for (size_t i = 0; i < asked->n_claims; i++)
        tasks_cancel(&plugin->tasks, opposite, asked->claims[i]->uid);
    task_answer(&plugin->tasks, call, name, kind, asked);
}

static void prepare(struct grpc_call *call, const void *request, void *context)
{
    static const struct task_kind kind = {.work = prepare_work, .reply = &kubelet__claim_results__descriptor};

    start_work(context, call, request, "prepare", "unprepare", &kind);
}

static void unprepare(struct grpc_call *call, const void *request, void *context)
{
    static const struct task_kind kind = {.work = unprepare_work, .reply = &kubelet__claim_results__descriptor};

    start_work(context, call, request, "unprepare", "prepare", &kind);
}

bool dra_report_health(struct plugin *plugin)
{
    struct arena arena = ARENA(SIZE_MAX);
    struct devices devices = devices_of(plugin->gpus);
    Kubelet__DeviceHealth *entries[DEVICES_MAX];
    Kubelet__HealthReport report = KUBELET__HEALTH_REPORT__INIT;

    report.devices = entries;
    for (size_t i = 0; i < devices.count; i++) {
        Kubelet__DeviceHealth *entry = must(arena_new_message(&arena, &kubelet__device_health__descriptor));

        entry->device = must(arena_new_message(&arena, &kubelet__device_identifier__descriptor));
        entry->device->pool_name = (char *)plugin->options.node;
        entry->device->device_name = (char *)devices.all[i].name;
        entry->health = device_fault(plugin, &devices.all[i]) ? KUBELET__DEVICE_HEALTH__HEALTH__UNHEALTHY
                                                              : KUBELET__DEVICE_HEALTH__HEALTH__HEALTHY;
        entry->last_updated_time = time(NULL);
        entries[report.n_devices++] = entry;
    }
    size_t listeners = grpc_send_all(plugin->server, HEALTH_TOPIC, &report.base);
    arena_free(&arena);
    return listeners > 0;
}

static void watch_health(struct grpc_call *call, const void *request, void *context)
{
    struct plugin *plugin = context;

    (void)request;
    grpc_wait(call, HEALTH_TOPIC);
    event_active(plugin->health_timer, EV_TIMEOUT, 0);
}

const struct grpc_method dra_methods[] = {
    {GET_INFO_PATH, &kubelet__empty__descriptor, get_info},
    {NOTIFY_REGISTRATION_PATH, &kubelet__registration_status__descriptor, registration_report},
    {"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources", &kubelet__claims__descriptor, prepare},
    {"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources", &kubelet__claims__descriptor, unprepare},
    {"/v1alpha1.DRAResourceHealth/NodeWatchResources", &kubelet__empty__descriptor, watch_health},
    {0}};

static int unused_claims_work(void *context, const void *input, struct task_result *result)
{
    const struct options *options = &((const struct plugin *)context)->options;
    struct gpuvalet_list *gpus = NULL;
    int r = lease_list_gpus(&gpus, &result->error);

    (void)input;
    for (size_t i = 0; r == 0 && i < gpuvalet_list_count(gpus); i++) {
        const struct gpuvalet_gpu *gpu = gpuvalet_list_gpu(gpus, i);

        if (is_claimed_with_no_pod(gpu))
            r = claim_release_if_unused(options, gpu, &result->error);
    }
    gpuvalet_list_free(gpus);
    return r;
}

/* A running check is left to finish: its own release brings an event from the daemon, and a restart then would come
 * before it has removed that claim's files. */
void dra_check_unused_claims(struct plugin *plugin)
{
    static const struct task_kind kind = {.work = unused_claims_work};

    for (size_t i = 0; plugin->gpus && !plugin->daemon_lost && i < gpuvalet_list_count(plugin->gpus); i++)
        if (is_claimed_with_no_pod(gpuvalet_list_gpu(plugin->gpus, i))) {
            task_repeat(&plugin->tasks, "check unused claims", &kind);
            evtimer_add(plugin->claims_timer, &(struct timeval){.tv_sec = UNUSED_CLAIMS_SECONDS});
            return;
        }
}
