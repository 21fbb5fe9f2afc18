/* Kubernetes leases: the external leases that the kubelet's plugin asks for, for one pod or for a claim that pods
 * share. The key is the pod's or the claim's UID. */
#pragma once

#include "daemon/providers/external.h"

struct pod_request {
    const char *key;
    const char *kube_namespace, *name, *uid;
    const char *claim;  /* or NULL */
    uint64_t cgroup_id; /* the pod's, or 0 */
};

/* Fails with -EPERM unless the asker may lease for pods, and with -EINVAL for a wrong name or cgroup. */
int pods_check(struct engine *engine, const struct external_asker *asker, const struct pod_request *asked,
               struct error *error);

/* The Kubernetes lease that has the key and has not ended, or NULL. */
struct lease *pods_find_lease(const struct engine *engine, const char *key);

/* For a new lease. False when out of memory. */
bool pods_fill(struct lease *lease, const struct pod_request *asked);

/* Makes the pod one of a submitted lease's, unless it is already. If the lease is active, the gate lets the pod in from
 * now on. A failure changes nothing: -EINVAL if the pod does not belong there, -EBUSY if the lease has no room. */
int pods_join(struct lease *lease, const struct pod_request *asked, struct error *error);
