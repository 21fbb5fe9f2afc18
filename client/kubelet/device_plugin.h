/* The device plugin for amd.com/gpu. It leases a pod's devices before its first container that uses one. The kubelet
 * never says when a pod has ended, so the daemon ends that lease when the pod's cgroup is removed. */
#pragma once

#include "client/kubelet/plugin.h"

/* The context of each is the plugin. */
extern const struct grpc_method device_plugin_methods[];

/* Tells the kubelet of the devices, if they have changed. */
void device_plugin_update(struct plugin *plugin);
