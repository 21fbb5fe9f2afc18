/* Which pod the kubelet has given a device to, from the file in which it stores that before the pod starts. A device
 * plugin's calls name no pod, and the PodResources API leaves out UIDs and init containers. */
#pragma once

#include "client/kubelet/devices.h"
#include "client/kubelet/names.h"

#include <json-c/json_object.h>

#define CHECKPOINT_DIRECTORY "device-plugins"
#define CHECKPOINT_FILE CHECKPOINT_DIRECTORY "/kubelet_internal_checkpoint"

/* The strings belong to the checkpoint. */
struct assignment {
    const char *pod_uid;
    const char *devices[DEVICES_MAX]; /* of all its containers, each once */
    size_t device_count;
};

const char *checkpoint_path(const struct options *options);

/* NULL on failure. The caller frees it. */
json_object *checkpoint_load(const struct options *options, struct error *error);

/* One container's devices. It has none if the entry is for another resource or names no valid pod. */
size_t checkpoint_container_count(json_object *checkpoint);
struct assignment checkpoint_container(json_object *checkpoint, size_t index);

int checkpoint_find(json_object *checkpoint, const char *device, struct assignment *assignment, struct error *error);

bool assignment_has(const struct assignment *assignment, const char *device);
