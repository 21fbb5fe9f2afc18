#include "client/kubelet/checkpoint.h"

#include "client/container/document.h"
#include "client/output/output.h"

#include <errno.h>
#include <json-c/linkhash.h>
#include <string.h>

const char *checkpoint_path(const struct options *options)
{
    return format("%s/" CHECKPOINT_FILE, options->kubelet_dir);
}

json_object *checkpoint_load(const struct options *options, struct error *error)
{
    const char *problem = NULL;
    json_object *checkpoint = document_load(checkpoint_path(options), &problem);

    if (!checkpoint)
        error_set(error, -EIO, "%s. Check --kubelet-dir", problem);
    return checkpoint;
}

bool assignment_has(const struct assignment *assignment, const char *device)
{
    for (size_t i = 0; i < assignment->device_count; i++)
        if (strcmp(assignment->devices[i], device) == 0)
            return true;
    return false;
}

/* An entry is one container's share of one resource. It has a list of devices for each NUMA node. */
static void add_devices(struct assignment *assignment, json_object *entry)
{
    const char *resource = member_text(entry, "ResourceName");
    json_object *nodes = member(entry, "DeviceIDs", json_type_object);

    if (!resource || strcmp(resource, RESOURCE_NAME) != 0 || !nodes)
        return;
    json_object_object_foreach(nodes, node, devices)
    {
        (void)node;
        for (size_t i = 0; json_object_is_type(devices, json_type_array) && i < list_length(devices); i++)
            if (!assignment_has(assignment, list_text(devices, i)) && assignment->device_count < DEVICES_MAX)
                assignment->devices[assignment->device_count++] = list_text(devices, i);
    }
}

static json_object *entries_of(json_object *checkpoint)
{
    return member(member(checkpoint, "Data", json_type_object), "PodDeviceEntries", json_type_array);
}

size_t checkpoint_container_count(json_object *checkpoint)
{
    return list_length(entries_of(checkpoint));
}

struct assignment checkpoint_container(json_object *checkpoint, size_t index)
{
    json_object *entry = json_object_array_get_idx(entries_of(checkpoint), index);
    struct assignment container = {.pod_uid = member_text(entry, "PodUID")};

    if (is_uid(container.pod_uid))
        add_devices(&container, entry);
    return container;
}

int checkpoint_find(json_object *checkpoint, const char *device, struct assignment *assignment, struct error *error)
{
    json_object *entries = entries_of(checkpoint);

    *assignment = (struct assignment){0};
    for (size_t i = 0; i < list_length(entries); i++) {
        struct assignment container = checkpoint_container(checkpoint, i);
        const char *uid = container.pod_uid;

        if (!assignment_has(&container, device))
            continue;
        if (assignment->pod_uid && strcmp(assignment->pod_uid, uid) != 0)
            return error_set(error, -EBUSY, "the kubelet has given %s to two pods, %s and %s: delete one", device,
                             assignment->pod_uid, uid);
        assignment->pod_uid = uid;
    }
    if (!assignment->pod_uid)
        return error_set(error, -ESRCH,
                         "the kubelet's " CHECKPOINT_FILE " gives %s to no pod: check --kubelet-dir, and that this "
                         "release of gpuvalet knows the kubelet's",
                         device);
    for (size_t i = 0; i < list_length(entries); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        const char *uid = member_text(entry, "PodUID");

        if (uid && strcmp(uid, assignment->pod_uid) == 0)
            add_devices(assignment, entry);
    }
    return 0;
}
