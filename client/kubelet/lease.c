#include "client/kubelet/lease.h"

#include "client/kubelet/devices.h"
#include "client/output/output.h"
#include "common/base/backoff.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define HANDED_OVER "GPU %s has been handed over and cleaned"

enum {
    RELEASE_TIMEOUT_MS = 15000,
    REVIEW_MS = 2000 /* how often a waiting pod's cause is looked at */
};

int lease_list_gpus(struct gpuvalet_list **gpus, struct error *error)
{
    int r = gpuvalet_list_gpus(gpus);

    return r < 0 ? error_set(error, r, "%s", gpuvalet_error()) : 0;
}

/* The two lists are of the same devices, with commas. */
struct gpu_names {
    const char *addresses; /* for the request, as an id may mean another GPU by the time the daemon reads it */
    const char *ids;       /* for messages */
    bool faulty;           /* the daemon does not answer, or one of the devices takes no new tenant */
};

struct address {
    char text[32];
};

static struct address address_of(const struct gpuvalet_gpu *gpu)
{
    struct address address;

    TEXT_FORMAT(address.text, "%s", gpuvalet_gpu_pci(gpu));
    if (gpuvalet_gpu_partition(gpu) >= 0)
        TEXT_APPEND(address.text, ".%d", gpuvalet_gpu_partition(gpu));
    return address;
}

static bool is_listed(const char *addresses, const struct gpuvalet_gpu *gpu)
{
    struct address address = address_of(gpu);
    size_t length = strlen(address.text);

    for (const char *at = addresses; (at = strstr(at, address.text)); at += length)
        if ((at == addresses || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

static int find_gpus(const struct lease_request *request, struct gpu_names *names, struct error *error)
{
    struct gpuvalet_list *gpus = NULL;
    int r = lease_list_gpus(&gpus, error);

    *names = (struct gpu_names){"", "", r < 0};
    for (size_t i = 0; r == 0 && i < request->device_count; i++) {
        const struct gpuvalet_gpu *gpu;

        r = device_find(gpus, request->devices[i], &gpu, error);
        if (r < 0)
            break;
        names->addresses = format("%s%s%s", names->addresses, i > 0 ? "," : "", address_of(gpu).text);
        names->ids = format("%s%s%s", names->ids, i > 0 ? "," : "", gpuvalet_gpu_id(gpu));
        names->faulty |= gpuvalet_gpu_unavailable(gpu) != NULL;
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

/* Whether more than a hand-over keeps a lease that is in line from this GPU. */
static bool find_obstacle(const struct gpuvalet_gpu *gpu, struct error *until)
{
    const char *id = gpuvalet_gpu_id(gpu);

    if (gpuvalet_gpu_unavailable(gpu))
        TEXT_FORMAT(until->text, "GPU %s is back in service (see `gpuvalet status` on the node)", id);
    else if (strcmp(gpuvalet_gpu_state(gpu), "leased") != 0)
        return false;
    else if (!gpuvalet_gpu_pod(gpu))
        TEXT_FORMAT(until->text, "another tenant's lease of GPU %s has ended", id);
    else if (gpuvalet_gpu_claim(gpu))
        TEXT_FORMAT(until->text, "another claim that has GPU %s is released", id);
    else
        TEXT_FORMAT(until->text, "another pod that has GPU %s as " RESOURCE_NAME " has ended", id);
    return true;
}

/* This goes into the pod's events, so it does not say who has the GPU. A pod can wait for days, so this makes no
 * scratch string. */
static void explain_wait(struct gpuvalet_lease *lease, const struct gpu_names *names, struct error *until)
{
    struct gpuvalet_list *gpus = NULL;

    if (!gpuvalet_lease_is_connected(lease) || gpuvalet_list_gpus(&gpus) < 0) {
        TEXT_FORMAT(until->text, "gpuvaletd runs again");
        return;
    }
    TEXT_FORMAT(until->text, HANDED_OVER, names->ids);
    /* A lease that has left the line is itself the GPUs' lease. */
    for (size_t i = 0; gpuvalet_lease_place(lease) > 0 && i < gpuvalet_list_count(gpus); i++)
        if (is_listed(names->addresses, gpuvalet_list_gpu(gpus, i)) && find_obstacle(gpuvalet_list_gpu(gpus, i), until))
            break;
    gpuvalet_list_free(gpus);
}

static uint64_t time_left(const struct lease_request *request)
{
    uint64_t now = monotonic_ms();

    return request->deadline > now ? request->deadline - now : 0;
}

/* On -ETIMEDOUT, `until` says what the lease still waits for. */
static int await_grant(const struct lease_request *request, struct gpuvalet_lease *lease, const struct gpu_names *names,
                       struct error *until, struct error *error)
{
    TEXT_FORMAT(until->text, HANDED_OVER, names->ids);
    for (;;) {
        uint64_t left = request->deadline ? time_left(request) : UINT64_MAX;

        error_set(error, 0, "waiting until %s; the pod then starts by itself", until->text);
        int r = gpuvalet_lease_wait(lease, (int)MIN(left, REVIEW_MS));
        if (r != -ETIMEDOUT)
            return r;
        explain_wait(lease, names, until);
        if (left <= REVIEW_MS)
            return r;
    }
}

/* The daemon puts no lease in line for a GPU that is out of service, and logs each refusal. */
static bool outlast_fault(const struct lease_request *request, bool was_faulty)
{
    uint64_t left = time_left(request);
    struct gpu_names names;
    struct error ignored;

    if (left == 0)
        return false;
    for (struct backoff backoff = backoff_start(left, REVIEW_MS);; was_faulty = true) {
        (void)find_gpus(request, &names, &ignored);
        if (!names.faulty)
            return was_faulty;
        if (!backoff_wait(&backoff))
            return true;
    }
}

int lease_take(const struct lease_request *request, struct error *error)
{
    const char *pod = format("%s/%s", request->pod->kube_namespace, request->pod->name);
    struct gpuvalet_lease *lease = NULL;
    struct gpu_names names;
    struct error until;
    int r = find_gpus(request, &names, error);

    if (r == 0 && (r = start(request, names.addresses, &lease)) < 0)
        error_set(error, r, "pod %s cannot have GPU %s: %s", pod, names.ids, gpuvalet_error());
    if (r < 0)
        return outlast_fault(request, names.faulty || r == -ECONNREFUSED || r == -ECONNRESET) ? LEASE_ASK_AGAIN : r;
    r = await_grant(request, lease, &names, &until, error);
    if (r == -ETIMEDOUT)
        error_set(error, r, "pod %s cannot start until %s. The kubelet tries again, unless its restartPolicy is Never",
                  pod, until.text);
    else if (r < 0)
        error_set(error, r, "pod %s cannot have GPU %s: %s", pod, names.ids, gpuvalet_error());
    /* After a partition switch the addresses mean other devices. None can come now that they are leased. */
    if (r == 0 && (r = find_gpus(request, &names, error)) == -ENODEV)
        gpuvalet_lease_release(lease);
    r = r < 0 ? r : write_receipt(gpuvalet_lease_id(lease), request->receipt_path, error);
    for (char *notice; r == 0 && (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        say("pod %s: %s", pod, notice);
    gpuvalet_lease_detach(lease);
    return r;
}

int lease_release(const char *key, struct error *error)
{
    int r = gpuvalet_release_by_key(key, RELEASE_TIMEOUT_MS, NULL);

    return r < 0 && r != -ENOENT ? error_set(error, r, "cannot end the lease of %s: %s", key, gpuvalet_error()) : 0;
}
