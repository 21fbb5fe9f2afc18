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
    int timeout_ms; /* negative for none */
    const char *receipt_path;
};

/* While it waits, `error` says what for. */
int lease_take(const struct lease_request *request, struct error *error);

/* There need be no lease. */
int lease_release(const char *key, struct error *error);

/* The caller frees the list. */
int lease_list_gpus(struct gpuvalet_list **gpus, struct error *error);
