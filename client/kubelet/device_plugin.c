#include "client/kubelet/device_plugin.h"

#include "client/kubelet/allocations.h"
#include "client/kubelet/checkpoint.h"
#include "client/kubelet/claim_lease.h"
#include "client/kubelet/lease.h"
#include "client/kubelet/registration.h"
#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/scope.h"
#include "proto/arena.h"

#include <string.h>

#define DEVICES_TOPIC "devices"

static void get_info(struct grpc_call *call, const void *request, void *context)
{
    (void)request, (void)context;
    registration_describe(call, "DevicePlugin", RESOURCE_NAME, "v1beta1");
}

static void get_options(struct grpc_call *call, const void *request, void *context)
{
    Kubelet__DevicePluginOptions options = KUBELET__DEVICE_PLUGIN_OPTIONS__INIT;

    (void)request, (void)context;
    options.pre_start_required = true;
    grpc_reply(call, &options.base);
}

static Kubelet__Topology *topology_of(struct arena *arena, int numa_node)
{
    Kubelet__Topology *topology = must(arena_new_message(arena, &kubelet__topology__descriptor));

    topology->n_nodes = 1;
    topology->nodes = must(arena_alloc(arena, sizeof(Kubelet__NumaNode *)));
    topology->nodes[0] = must(arena_new_message(arena, &kubelet__numa_node__descriptor));
    topology->nodes[0]->id = numa_node;
    return topology;
}

void device_plugin_update(struct plugin *plugin)
{
    struct arena arena = ARENA(SIZE_MAX);
    struct devices devices = devices_of(plugin->gpus);
    Kubelet__Device *entries[DEVICES_MAX];
    Kubelet__Devices list = KUBELET__DEVICES__INIT;

    list.devices = entries;
    for (size_t i = 0; i < devices.count; i++) {
        const struct device *device = &devices.all[i];
        Kubelet__Device *entry = must(arena_new_message(&arena, &kubelet__device__descriptor));
        int numa_node = gpuvalet_gpu_numa_node(device->gpu);

        entry->id = (char *)device->name;
        /* The scheduler counts this resource apart from claims, and would give a claim's GPU out again. */
        entry->health =
            (char *)(device_fault(plugin, device) || gpuvalet_gpu_claim(device->gpu) ? "Unhealthy" : "Healthy");
        entry->topology = numa_node < 0 ? NULL : topology_of(&arena, numa_node);
        entries[list.n_devices++] = entry;
    }
    uint8_t *packed = must(arena_alloc(&arena, kubelet__devices__get_packed_size(&list) + 1));
    uint64_t hash = hash_bytes(packed, kubelet__devices__pack(&list, packed));
    if (hash != plugin->devices_hash)
        grpc_send_all(plugin->server, DEVICES_TOPIC, &list.base);
    plugin->devices_hash = hash;
    arena_free(&arena);
}

static void list_and_watch(struct grpc_call *call, const void *request, void *context)
{
    struct plugin *plugin = context;

    (void)request;
    grpc_wait(call, DEVICES_TOPIC);
    plugin->devices_hash = 0;
    if (plugin->gpus || plugin->daemon_lost)
        device_plugin_update(plugin);
}

static int compare_ids(const void *first, const void *second)
{
    return strcmp(*(char *const *)first, *(char *const *)second);
}

/* The kubelet's order differs from call to call. */
static int check_and_sort_ids(const Kubelet__DeviceIds *container, struct error *error)
{
    if (container->n_ids == 0 || container->n_ids > DEVICES_MAX)
        return error_set(error, -EINVAL, "a container may have from 1 to %d devices, not %zu", DEVICES_MAX,
                         container->n_ids);
    for (size_t i = 0; i < container->n_ids; i++)
        if (!is_device_name(container->ids[i]))
            return error_set(error, -EINVAL,
                             "'%.63s' is not a device of gpuvalet's: if another plugin allocated it, make the pod anew",
                             container->ids[i]);
    qsort(container->ids, container->n_ids, sizeof(*container->ids), compare_ids);
    return 0;
}

/* The mount is fixed before the pod is known, so the file is named after the container's first device. */
static const char *receipt_path(const struct options *options, const Kubelet__DeviceIds *container)
{
    return format("%s/%s.receipt", options->runtime_dir, container->ids[0]);
}

static void add_node(struct arena *arena, Kubelet__Allocation *allocation, const char *path)
{
    Kubelet__DeviceNode *node = must(arena_new_message(arena, &kubelet__device_node__descriptor));

    node->container_path = node->host_path = (char *)path;
    node->permissions = (char *)"rw";
    allocation->devices[allocation->n_devices++] = node;
}

/* A new file, so that the last pod's receipt stays with that pod. */
static int add_receipt(struct arena *arena, Kubelet__Allocation *allocation, const char *path, struct error *error)
{
    Kubelet__Mount *mount = must(arena_new_message(arena, &kubelet__mount__descriptor));
    int r = file_replace(path, "", 0644);

    mount->host_path = (char *)path;
    mount->container_path = (char *)RECEIPTS_IN_CONTAINER "/pod.json";
    mount->read_only = true;
    allocation->n_mounts = 1;
    allocation->mounts = must(arena_alloc(arena, sizeof(Kubelet__Mount *)));
    allocation->mounts[0] = mount;
    return r < 0 ? error_set(error, r, "cannot write %s: %m", path) : 0;
}

static int allocate_one(struct plugin *plugin, const Kubelet__DeviceIds *container, struct arena *arena,
                        Kubelet__Allocation *allocation, struct error *error)
{
    int r = check_and_sort_ids(container, error);

    if (r < 0)
        return r;
    allocation->devices = must(arena_alloc(arena, (container->n_ids + 1) * sizeof(Kubelet__DeviceNode *)));
    add_node(arena, allocation, KFD_NODE);
    for (size_t i = 0; i < container->n_ids; i++) {
        const struct gpuvalet_gpu *gpu;

        if ((r = device_find(plugin->gpus, container->ids[i], &gpu, error)) < 0)
            return r;
        if ((r = allocations_add(plugin, container->ids[i], error)) < 0)
            return r;
        add_node(arena, allocation, render_node_of(gpu));
        tasks_cancel(&plugin->tasks, "lease", container->ids[i]); /* an earlier pod's wait for it */
    }
    return add_receipt(arena, allocation, receipt_path(&plugin->options, container), error);
}

/* An error here would fail the pod for good, so this waits for nothing and leases nothing. */
static void allocate(struct grpc_call *call, const void *request, void *context)
{
    const Kubelet__AllocateRequest *asked = request;
    struct arena arena = ARENA(SIZE_MAX);
    Kubelet__Allocation *allocations[DEVICES_MAX];
    Kubelet__AllocateResponse reply = KUBELET__ALLOCATE_RESPONSE__INIT;
    struct error error;
    int r = 0;

    reply.containers = allocations;
    if (asked->n_containers > DEVICES_MAX)
        r = error_set(&error, -EINVAL, "at most %d containers may be given devices at once", DEVICES_MAX);
    for (size_t i = 0; r == 0 && i < asked->n_containers; i++) {
        allocations[reply.n_containers++] = must(arena_new_message(&arena, &kubelet__allocation__descriptor));
        r = allocate_one(context, asked->containers[i], &arena, allocations[i], &error);
    }
    if (r < 0)
        grpc_fail(call, r == -EINVAL ? GRPC_INVALID_ARGUMENT : GRPC_UNAVAILABLE, error.text);
    else
        grpc_reply(call, &reply.base);
    arena_free(&arena);
}

static int lease_to_pod(const struct options *options, const Kubelet__DeviceIds *container, json_object *checkpoint,
                        struct error *error)
{
    struct assignment assignment;
    struct pod pod = {0};
    int r = checkpoint_find(checkpoint, container->ids[0], &assignment, error);

    for (size_t i = 0; r == 0 && i < container->n_ids; i++)
        if (!assignment_has(&assignment, container->ids[i]))
            r = error_set(error, -EINVAL, "the kubelet has not given %s to pod %s: make the pod anew",
                          container->ids[i], assignment.pod_uid);
    if (r < 0)
        return r;
    TEXT_FORMAT(pod.uid, "%s", assignment.pod_uid);
    struct lease_request request = {.key = pod.uid,
                                    .pod = &pod,
                                    .devices = assignment.devices,
                                    .device_count = assignment.device_count,
                                    .receipt_path = receipt_path(options, container)};
    r = pod_find(options, &pod, error);
    r = r < 0 ? r : claims_check_overlap(options, &pod, &assignment, error);
    return r < 0 ? r : lease_take(&request, error);
}

static int pre_start_work(void *context, const void *input, struct task_result *result)
{
    const struct options *options = &((const struct plugin *)context)->options;
    json_object *checkpoint = checkpoint_load(options, &result->error);
    int r = checkpoint ? lease_to_pod(options, input, checkpoint, &result->error) : -EIO;

    json_object_put(checkpoint);
    return r;
}

/* After an error here the kubelet has made no container, and tries again whatever the pod's restart policy. */
static void pre_start(struct grpc_call *call, const void *request, void *context)
{
    static const struct task_kind kind = {.work = pre_start_work, .reply = &kubelet__empty__descriptor};
    const Kubelet__DeviceIds *container = request;
    struct plugin *plugin = context;
    struct error error;
    const char *name = "lease";

    if (check_and_sort_ids(container, &error) < 0) {
        grpc_fail(call, GRPC_INVALID_ARGUMENT, error.text);
        return;
    }
    for (size_t i = 0; i < container->n_ids; i++)
        name = format("%s %s", name, container->ids[i]);
    task_answer(&plugin->tasks, call, name, &kind, container);
}

const struct grpc_method device_plugin_methods[] = {
    {GET_INFO_PATH, &kubelet__empty__descriptor, get_info},
    {NOTIFY_REGISTRATION_PATH, &kubelet__registration_status__descriptor, registration_report},
    {"/v1beta1.DevicePlugin/GetDevicePluginOptions", &kubelet__empty__descriptor, get_options},
    {"/v1beta1.DevicePlugin/ListAndWatch", &kubelet__empty__descriptor, list_and_watch},
    {"/v1beta1.DevicePlugin/Allocate", &kubelet__allocate_request__descriptor, allocate},
    {"/v1beta1.DevicePlugin/PreStartContainer", &kubelet__device_ids__descriptor, pre_start},
    {0}};
