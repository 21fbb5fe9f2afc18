/* The GPUs and partitions that the cluster is offered, under the names that Kubernetes knows them by. The strings are
 * scratch. */
#pragma once

#include "client/kubelet/plugin.h"

#define KFD_NODE "/dev/kfd"

enum {
    DEVICE_NAME_SIZE = 64,
    DEVICES_MAX = 128 /* what one ResourceSlice can hold */
};

struct device {
    /* "gpu-0000-05-00-0", or "gpu-0000-05-00-0-cpx-3": the partitions of another mode are other devices */
    const char *name;
    const struct gpuvalet_gpu *gpu;
};

struct devices {
    struct device all[DEVICES_MAX];
    size_t count;
    size_t left_out; /* past the limit */
};

/* Those with Scheduler=yes. `gpus` may be NULL. */
struct devices devices_of(const struct gpuvalet_list *gpus);

int device_find(const struct gpuvalet_list *gpus, const char *name, const struct gpuvalet_gpu **gpu,
                struct error *error);

/* Why no pod should be sent to it, or NULL. Tenants may read this, in slices and events. */
const char *device_fault(const struct plugin *plugin, const struct device *device);

const char *render_node_of(const struct gpuvalet_gpu *gpu);
