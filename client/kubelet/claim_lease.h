/* A claim's lease, from its first pod until after its last. Each of these blocks, and is safe to repeat. */
#pragma once

#include "client/kubelet/checkpoint.h"
#include "client/kubelet/claim.h"
#include "client/kubelet/options.h"
#include "client/kubelet/pods.h"

/* Fetches the claim, leases its devices and writes its files. The caller frees `document`, which `claim` points into.
 */
int claim_prepare(const struct options *options, const char *kube_namespace, const char *name, const char *uid,
                  json_object **document, struct claim *claim, struct error *error);

int claim_unprepare(const struct options *options, const char *uid, struct error *error);

/* The CDI hook: adds the pod of the container whose state is on standard input. If the lease has been revoked, this
 * takes a new one. A failure fails the container, so it waits for up to --hook-timeout for whatever may pass. */
int claim_add_pod(const struct options *options, const char *uid, struct error *error);

/* Fails if a prepared claim of the pod has one of the devices that the pod has as amd.com/gpu. */
int claims_check_overlap(const struct options *options, const struct pod *pod, const struct assignment *assignment,
                         struct error *error);

/* Whether a claim has the GPU while none of its pods is on this node. */
bool is_claimed_with_no_pod(const struct gpuvalet_gpu *gpu);

/* Ends such a lease if the claim is gone or is reserved for no pod, as a kubelet that has lost its state never does. */
int claim_release_if_unused(const struct options *options, const struct gpuvalet_gpu *gpu, struct error *error);
