#include "client/kubelet/lease.h"

#include "client/kubelet/devices.h"
#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

enum {
    RELEASE_TIMEOUT_MS = 15000
};

int lease_list_gpus(struct gpuvalet_list **gpus, struct error *error)
{
    int r = gpuvalet_list_gpus(gpus);

    return r < 0 ? error_set(error, r, "%s", gpuvalet_error()) : 0;
}

/* Two lists of the same devices, with commas. */
struct gpu_names {
    const char *addresses; /* for the request, as an id may mean another GPU by the time the daemon reads it */
    const char *ids;       /* for messages */
};

static const char *address_of(const struct gpuvalet_gpu *gpu)
{
    int partition = gpuvalet_gpu_partition(gpu);

    return partition < 0 ? gpuvalet_gpu_pci(gpu) : format("%s.%d", gpuvalet_gpu_pci(gpu), partition);
}

static int find_gpus(const struct lease_request *request, struct gpu_names *names, struct error *error)
{
    struct gpuvalet_list *gpus = NULL;
    int r = lease_list_gpus(&gpus, error);

    *names = (struct gpu_names){"", ""};
    for (size_t i = 0; r == 0 && i < request->device_count; i++) {
        const struct gpuvalet_gpu *gpu;

        r = device_find(gpus, request->devices[i], &gpu, error);
        if (r < 0)
            break;
        names->addresses = format("%s%s%s", names->addresses, i > 0 ? "," : "", address_of(gpu));
        names->ids = format("%s%s%s", names->ids, i > 0 ? "," : "", gpuvalet_gpu_id(gpu));
    }
    gpuvalet_list_free(gpus);
    return r;
}

static int start(const struct lease_request *request, const char *addresses, struct gpuvalet_lease **lease)
{
    const struct pod *pod = request->pod;
    struct gpuvalet_request *asked = NULL;
    int r = gpuvalet_request_new(&asked);

    r = r < 0 ? r : gpuvalet_request_set_key(asked, request->key);
    r = r < 0 ? r : gpuvalet_request_set_pod(asked, pod->kube_namespace, pod->name, pod->uid, pod->cgroup_id);
    r = r < 0 || !request->claim ? r : gpuvalet_request_set_claim(asked, request->claim);
    r = r < 0 ? r : gpuvalet_request_set_gpus(asked, addresses);
    r = r < 0 ? r : gpuvalet_request_set_power(asked, request->power);
    r = r < 0 ? r : gpuvalet_lease_start(GPUVALET_POD, asked, lease);
    gpuvalet_request_free(asked);
    return r;
}

/* In place, because running containers have this very file mounted. */
static int write_receipt(uint64_t lease_id, const char *path, struct error *error)
{
    struct gpuvalet_receipt *receipt;
    int r = gpuvalet_receipt_get(lease_id, &receipt);

    if (r < 0)
        return error_set(error, r, "cannot get the lease's receipt: %s", gpuvalet_error());
    AUTO_FREE char *json = must(gpuvalet_receipt_json(receipt));
    gpuvalet_receipt_free(receipt);

    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    int size = file < 0 || fchmod(file, 0644) < 0 ? -1 : dprintf(file, "%s\n", json);
    if (size < 0 || ftruncate(file, size) < 0)
        return error_set(error, -errno, "cannot write the receipt to %s: %m", path);
    return 0;
}

int lease_take(const struct lease_request *request, struct error *error)
{
    const char *pod = format("%s/%s", request->pod->kube_namespace, request->pod->name);
    struct gpuvalet_lease *lease = NULL;
    struct gpu_names names;
    int r = find_gpus(request, &names, error);

    if (r < 0)
        return r;
    r = start(request, names.addresses, &lease);
    /* This goes into the pod's events, so it does not say who had the GPU. */
    error_set(error, 0, "waiting until GPU %s has been handed over and cleaned; the pod then starts by itself",
              names.ids);
    r = r < 0 ? r : gpuvalet_lease_wait(lease, request->timeout_ms);
    if (r < 0)
        error_set(error, r, "pod %s cannot have GPU %s: %s", pod, names.ids, gpuvalet_error());
    /* After a partition switch the addresses mean other devices. None can come now that they are leased. */
    if (r == 0 && (r = find_gpus(request, &names, error)) == -ENODEV)
        gpuvalet_lease_release(lease);
    r = r < 0 ? r : write_receipt(gpuvalet_lease_id(lease), request->receipt_path, error);
    for (char *notice; r == 0 && (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        say("pod %s: %s", pod, notice);
    if (lease)
        gpuvalet_lease_detach(lease);
    return r;
}

int lease_release(const char *key, struct error *error)
{
    int r = gpuvalet_release_by_key(key, RELEASE_TIMEOUT_MS, NULL);

    return r < 0 && r != -ENOENT ? error_set(error, r, "cannot end the lease of %s: %s", key, gpuvalet_error()) : 0;
}
