/* Leases devices to a pod, and writes the receipt that its containers read. This blocks. To ask again with the same key
 * gives the same lease, and adds the pod to it. */
#pragma once

#include "client/kubelet/pods.h"

#include <gpuvalet.h>

#define RECEIPTS_IN_CONTAINER "/run/gpuvalet/receipts"

struct lease_request {
    const char *key;
    const struct pod *pod;
    const char *claim; /* NULL for the device plugin's devices */
    const char *const *devices;
    size_t device_count;
    enum gpuvalet_power power;
    uint64_t deadline; /* by monotonic_ms(); 0 for none */
    const char *receipt_path;
};

enum {
    LEASE_ASK_AGAIN = 1
};

/* While it waits, `error` says what for. A request with a deadline is one that nobody repeats. So if the daemon is away
 * or a GPU is out of service, that request waits until this is over or the time is up, and gets LEASE_ASK_AGAIN. */
int lease_take(const struct lease_request *request, struct error *error);

/* There need be no lease. */
int lease_release(const char *key, struct error *error);

/* The caller frees the list. */
int lease_list_gpus(struct gpuvalet_list **gpus, struct error *error);
