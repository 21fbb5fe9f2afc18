/* Which devices the kubelet has given to pods as amd.com/gpu. Such a pod has no lease until its image has been pulled,
 * and no claim may be given its devices meanwhile. The kubelet's checkpoint keeps a pod long after it has gone, so a
 * pod counts while it has a cgroup. From Allocate until it has one, a file in the runtime directory stands for it.
 *
 * A task reads all that, at the start and whenever the checkpoint or the pods change. Until it answers, the last answer
 * holds, with what Allocate has given out since. If it has not answered in a few seconds, every device counts as
 * allocated. */
#pragma once

#include "client/kubelet/plugin.h"

/* Calls `changed` whenever the last three functions may answer differently. The plugin's tasks must be open. */
int allocations_open(struct plugin *plugin, struct event_base *events, void (*changed)(struct plugin *plugin),
                     struct error *error);
void allocations_close(struct plugin *plugin);

/* For Allocate. This does nothing unless the allocations are open. */
int allocations_add(struct plugin *plugin, const char *device, struct error *error);

/* Whether the first answer has yet to come, and is not late. */
bool allocations_are_pending(const struct plugin *plugin);

/* Why every device counts as allocated, or NULL. */
const char *allocations_fault(const struct plugin *plugin);

bool is_allocated(const struct plugin *plugin, const char *device);
