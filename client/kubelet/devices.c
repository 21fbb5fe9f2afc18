#include "client/kubelet/devices.h"

#include "client/output/output.h"
#include "common/base/scope.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

/* By PCI address, because the daemon's ids shift when a GPU leaves the bus. */
static const char *name_of(const struct gpuvalet_gpu *gpu)
{
    const char *mode = gpuvalet_gpu_partition_mode(gpu);
    int partition = gpuvalet_gpu_partition(gpu);
    char label[DEVICE_NAME_SIZE];

    TEXT_FORMAT(label, "gpu-%s%s", gpuvalet_gpu_pci(gpu),
                partition < 0 ? "" : format("-%s-%d", mode ? mode : "part", partition));
    for (char *letter = label; *letter; letter++)
        *letter = (char)(isalnum((unsigned char)*letter) ? tolower((unsigned char)*letter) : '-');
    return format("%s", label);
}

struct devices devices_of(const struct gpuvalet_list *gpus)
{
    struct devices devices = {0};

    for (size_t i = 0; gpus && i < gpuvalet_list_count(gpus); i++) {
        const struct gpuvalet_gpu *gpu = gpuvalet_list_gpu(gpus, i);

        if (!gpuvalet_gpu_is_scheduled(gpu))
            continue;
        if (devices.count == DEVICES_MAX)
            devices.left_out++;
        else
            devices.all[devices.count++] = (struct device){name_of(gpu), gpu};
    }
    return devices;
}

int device_find(const struct gpuvalet_list *gpus, const char *name, const struct gpuvalet_gpu **gpu,
                struct error *error)
{
    struct devices devices = devices_of(gpus);

    for (size_t i = 0; i < devices.count; i++) {
        *gpu = devices.all[i].gpu;
        if (strcmp(devices.all[i].name, name) == 0 && gpuvalet_gpu_render_minor(*gpu) >= 0)
            return 0;
    }
    return error_set(error, -ENODEV,
                     "this node has no %.63s now: it has been partitioned anew, unbound or taken from the cluster. "
                     "Delete the pod, so that it is given another",
                     name);
}

/* The daemon's reason for an occupied or a quarantined GPU can name processes and their users. A state that this
 * release does not know is treated like those. */
static bool has_public_reason(const struct gpuvalet_gpu *gpu)
{
    static const char *const states[] = {"ready", "leased", "draining", "cleaning", "offline"};

    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strcmp(gpuvalet_gpu_state(gpu), states[i]) == 0)
            return true;
    return false;
}

const char *device_fault(const struct plugin *plugin, const struct device *device)
{
    const struct gpuvalet_gpu *gpu = device->gpu;

    if (plugin->daemon_lost)
        return "gpuvaletd is not running";
    if (!gpuvalet_gpu_unavailable(gpu) || has_public_reason(gpu))
        return gpuvalet_gpu_unavailable(gpu);
    return format("GPU %s is %s: `gpuvalet status` on the node says why", gpuvalet_gpu_id(gpu),
                  gpuvalet_gpu_state(gpu));
}

const char *render_node_of(const struct gpuvalet_gpu *gpu)
{
    return format("/dev/dri/renderD%d", gpuvalet_gpu_render_minor(gpu));
}
