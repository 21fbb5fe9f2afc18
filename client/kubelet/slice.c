#include "client/kubelet/slice.h"

#include "client/container/document.h"
#include "client/kubelet/allocations.h"
#include "client/kubelet/api_server.h"
#include "client/kubelet/devices.h"
#include "client/output/output.h"
#include "client/output/report.h"
#include "common/base/hash.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#define SLICES "/apis/resource.k8s.io/v1/resourceslices"
#define FAULTS_ANNOTATION DRIVER_NAME "/unavailable"

/* In the form to which the API server would change it. */
static const char *quantity(uint64_t bytes)
{
    static const char *const units[] = {"Mi", "Gi", "Ti"};
    uint64_t count = bytes >> 20;
    size_t unit = 0;

    for (; count > 0 && count % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
        count /= 1024;
    return count > 0 ? format("%" PRIu64 "%s", count, units[unit]) : "0";
}

static void add_text(json_object *attributes, const char *name, const char *text)
{
    if (text)
        report_text(report_object(attributes, name), "string", format("%.64s", text));
}

static void add_number(json_object *attributes, const char *name, int number)
{
    if (number >= 0)
        report_number(report_object(attributes, name), "int", (uint64_t)number);
}

static void add_device(json_object *list, const struct device *device)
{
    const struct gpuvalet_gpu *gpu = device->gpu;
    json_object *entry = report_object(list, NULL);
    json_object *attributes = report_object(entry, "attributes");
    uint64_t hive = gpuvalet_gpu_xgmi_hive(gpu);

    report_text(entry, "name", device->name);
    add_text(attributes, "id", gpuvalet_gpu_id(gpu));
    add_text(attributes, "model", gpuvalet_gpu_name(gpu));
    add_text(attributes, "pciAddress", gpuvalet_gpu_pci(gpu));
    add_text(attributes, "partitionMode", gpuvalet_gpu_partition_mode(gpu));
    add_number(attributes, "partition", gpuvalet_gpu_partition(gpu));
    add_text(attributes, "cleaning", gpuvalet_gpu_cleaning(gpu));
    add_number(attributes, "numaNode", gpuvalet_gpu_numa_node(gpu));
    add_text(attributes, "xgmiHive", hive ? format("%016" PRIx64, hive) : NULL);
    report_text(report_object(report_object(entry, "capacity"), "memory"), "value",
                quantity(gpuvalet_gpu_vram_bytes(gpu)));
}

/* Returns the devices to offer, and gives a line for each of the others that has a fault. */
static json_object *list_devices(const struct plugin *plugin, const char **faults)
{
    struct devices devices = devices_of(plugin->gpus);
    json_object *list = must(json_object_new_array());

    *faults = plugin->gpus ? "" : "gpuvaletd is not running\n";
    if (allocations_fault(plugin))
        *faults = format("%s%s\n", *faults, allocations_fault(plugin));
    for (size_t i = 0; i < devices.count; i++) {
        const struct device *device = &devices.all[i];
        const char *fault = device_fault(plugin, device);
        /* The scheduler knows which devices claims have, but not which the device plugin has given out. */
        bool of_device_plugin =
            is_allocated(plugin, device->name) || (gpuvalet_gpu_pod(device->gpu) && !gpuvalet_gpu_claim(device->gpu));

        if (fault)
            *faults = format("%s%s: %s\n", *faults, device->name, fault);
        else if (!of_device_plugin)
            add_device(list, device);
    }
    if (devices.left_out > 0)
        *faults = format("%s%zu more devices: a node offers at most %d\n", *faults, devices.left_out, DEVICES_MAX);
    return list;
}

/* The lines of `text` that `other` lacks. */
static const char *new_lines(const char *text, const char *other)
{
    const char *lines = "";

    other = format("\n%s", other);
    for (size_t length; (length = strcspn(text, "\n")) > 0; text += length + (text[length] != '\0'))
        if (!strstr(other, format("\n%.*s\n", (int)length, text)))
            lines = format("%s%s%.*s", lines, *lines ? "; " : "", (int)length, text);
    return lines;
}

/* `kubectl describe node` shows it. The slice has the same facts, so a failure is only logged. */
static void post_event(const struct options *options, const char *type, const char *reason, const char *message)
{
    json_object *event = must(json_object_new_object());
    json_object *node = report_object(event, "involvedObject");
    json_object *source = report_object(event, "source");
    struct error error;
    struct tm now;
    char stamp[32];

    strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &now));
    report_text(report_object(event, "metadata"), "generateName", DRIVER_NAME "-");
    report_text(node, "kind", "Node");
    report_text(node, "name", options->node);
    report_text(node, "uid", options->node); /* as in the kubelet's own events */
    report_text(source, "component", "gpuvalet-kubelet");
    report_text(source, "host", options->node);
    report_text(event, "type", type);
    report_text(event, "reason", reason);
    report_text(event, "message", clip(message, 1000));
    report_text(event, "firstTimestamp", stamp);
    report_text(event, "lastTimestamp", stamp);
    if (api_request(options, "POST", "/api/v1/namespaces/default/events", event, NULL, &error) < 0)
        say("%s", error.text);
    json_object_put(event);
}

static void post_events(const struct options *options, const char *before, const char *faults)
{
    const char *gone = new_lines(before, faults);
    const char *come = new_lines(faults, before);

    if (*gone)
        post_event(options, "Normal", "GPUFaultCleared", format("no longer so: %s", gone));
    if (*come)
        post_event(options, "Warning", "GPUUnavailable", come);
}

/* The node owns the slice, so that the slice is deleted with it. */
static int fill_new_slice(const struct options *options, json_object *slice, struct error *error)
{
    json_object *node = NULL;
    int r = api_request(options, "GET", format("/api/v1/nodes/%s", options->node), NULL, &node, error);

    if (r == -ENOENT)
        return error_set(error, r, "the cluster has no node %s yet: if it has another name there, give --node",
                         options->node);
    json_object *metadata = report_object(slice, "metadata");
    json_object *owner = report_object(report_list(metadata, "ownerReferences"), NULL);
    json_object *spec = report_object(slice, "spec");
    report_text(slice, "apiVersion", "resource.k8s.io/v1");
    report_text(slice, "kind", "ResourceSlice");
    report_text(metadata, "name", format(DRIVER_NAME "-%s", options->node));
    report_text(owner, "apiVersion", "v1");
    report_text(owner, "kind", "Node");
    report_text(owner, "name", options->node);
    report_text(owner, "uid", member_text(member(node, "metadata", json_type_object), "uid"));
    report_flag(owner, "controller", true);
    report_text(spec, "driver", DRIVER_NAME);
    report_text(spec, "nodeName", options->node);
    json_object_put(node);
    return r;
}

static json_object *object_in(json_object *parent, const char *key)
{
    json_object *object = member(parent, key, json_type_object);

    return object ? object : report_object(parent, key);
}

/* `slice` is what the API server has, or a new one. The server leaves out an empty list. */
static int write_slice(const struct plugin *plugin, json_object *slice, bool is_new, struct error *error)
{
    const struct options *options = &plugin->options;
    json_object *annotations = object_in(object_in(slice, "metadata"), "annotations");
    json_object *spec = object_in(slice, "spec");
    json_object *pool = object_in(spec, "pool");
    json_object *published = member(spec, "devices", json_type_array);
    const char *before = member_text(annotations, FAULTS_ANNOTATION);
    const char *faults;
    json_object *devices = list_devices(plugin, &faults);

    before = format("%s", before ? before : "");
    if (!is_new && strcmp(before, faults) == 0 &&
        (published ? json_object_equal(published, devices) : list_length(devices) == 0)) {
        json_object_put(devices);
        return 0;
    }
    must(json_object_object_add(spec, "devices", devices) < 0 ? NULL : spec);
    report_text(pool, "name", options->node);
    report_number(pool, "generation", (uint64_t)member_number(pool, "generation", 0) + 1);
    report_number(pool, "resourceSliceCount", 1);
    json_object_object_del(annotations, FAULTS_ANNOTATION);
    if (*faults)
        report_text(annotations, FAULTS_ANNOTATION, faults);
    int r = is_new
                ? api_request(options, "POST", SLICES, slice, NULL, error)
                : api_request(options, "PUT", format(SLICES "/" DRIVER_NAME "-%s", options->node), slice, NULL, error);
    if (r == 0)
        post_events(options, before, faults);
    return r;
}

static int publish_and_watch(const struct plugin *plugin, struct error *error)
{
    const struct options *options = &plugin->options;
    /* A node's own credentials may list slices only by its name. */
    const char *path = format(SLICES "?fieldSelector=spec.nodeName%%3D%s,metadata.name%%3D" DRIVER_NAME "-%s",
                              options->node, options->node);
    json_object *list = NULL;
    int r = api_request(options, "GET", path, NULL, &list, error);
    json_object *items = member(list, "items", json_type_array);
    json_object *old = list_length(items) > 0 ? json_object_array_get_idx(items, 0) : NULL;
    bool is_new = !json_object_is_type(old, json_type_object);
    json_object *slice = is_new ? must(json_object_new_object()) : json_object_get(old);

    r = r < 0 || !is_new ? r : fill_new_slice(options, slice, error);
    r = r < 0 ? r : write_slice(plugin, slice, is_new, error);
    r = r < 0 ? r : api_wait_for_change(options, path, list, error);
    json_object_put(slice);
    json_object_put(list);
    return r;
}

static int publish_work(void *context, const void *input, struct task_result *result)
{
    int r;

    (void)input;
    while ((r = publish_and_watch(context, &result->error)) == 0) {
        scratch_free();
        sleep(1); /* in case another writer always changes it back */
    }
    return r;
}

void slice_update(struct plugin *plugin)
{
    static const struct task_kind kind = {.work = publish_work};
    const char *faults;

    /* So that a restart does not take the GPUs from the scheduler for a moment. */
    if (allocations_are_pending(plugin) || (!plugin->gpus && !plugin->daemon_lost))
        return;

    json_object *devices = list_devices(plugin, &faults);
    const char *content = format("%s%s", json_object_to_json_string(devices), faults);
    uint64_t hash = hash_bytes(content, strlen(content));

    if (hash != plugin->slice_hash)
        task_restart(&plugin->tasks, "publish", &kind);
    plugin->slice_hash = hash;
    json_object_put(devices);
}
