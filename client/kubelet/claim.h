/* Reads this driver's part of an allocated ResourceClaim. */
#pragma once

#include "common/base/error.h"

#include <gpuvalet.h>

#include <json-c/json_object.h>
#include <stdbool.h>

enum {
    CLAIM_DEVICES_MAX = 32 /* Kubernetes's own limit */
};

struct claim_device {
    const char *name, *pool;
    const char *request; /* "REQUEST" or "REQUEST/SUBREQUEST" */
    bool admin_access;   /* it is for monitoring, and others may have the device meanwhile */
};

/* All of it belongs to the document, and the names have passed names.h. */
struct claim {
    const char *kube_namespace, *name, *uid;
    struct claim_device devices[CLAIM_DEVICES_MAX];
    size_t device_count;
    enum gpuvalet_power power;
};

int claim_read(json_object *document, struct claim *claim, struct error *error);

/* The list of the pods that may use it, or NULL. */
json_object *claim_reserved_for(json_object *document);
bool claim_has_uid(json_object *document, const char *uid);

/* The part of a request's name before any slash, as a scratch string. */
const char *claim_main_request(const struct claim_device *device);
