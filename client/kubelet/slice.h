/* This node's ResourceSlice, from which the scheduler allocates claims. A task keeps it as it should be, also after the
 * kubelet has deleted it, as that does whenever it starts. */
#pragma once

#include "client/kubelet/plugin.h"

/* Publishes the devices, if they have changed. */
void slice_update(struct plugin *plugin);
