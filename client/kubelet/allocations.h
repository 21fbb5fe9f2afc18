/* Which devices the kubelet has given to pods as amd.com/gpu. Such a pod has no lease until its image has been pulled,
 * and no claim may be given its devices meanwhile. The kubelet's checkpoint keeps a pod long after it has gone, so a
 * pod counts while it has a cgroup. From Allocate until it has one, a file in the runtime directory stands for it. */
#pragma once

#include "client/kubelet/plugin.h"

/* Calls `changed`, with the plugin, whenever allocations_update() may find something new. */
int allocations_open(struct plugin *plugin, struct event_base *events, event_callback_fn changed, struct error *error);
void allocations_close(struct plugin *plugin);

/* For Allocate. This does nothing unless the allocations are open. */
int allocations_add(struct plugin *plugin, const char *device, struct error *error);

/* Reads only small local files, so the event loop may call it. */
void allocations_update(struct plugin *plugin);

bool is_allocated(const struct plugin *plugin, const char *device);
