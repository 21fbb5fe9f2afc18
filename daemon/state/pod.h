/* What a Kubernetes lease has beyond other leases: its names, and the pods that the gate lets in.
 *
 * A device plugin's lease has one pod. A claim's lease has any number, which come and go while it lasts. Each pod has a
 * record of its own in the state file, written before its lease's and before the gate lets the pod in. */
#pragma once

#include "daemon/host/holders/holders.h"

enum {
    NAMESPACE_MAX = 63,
    OBJECT_NAME_MAX = 253,              /* of a pod or a claim */
    CLAIM_PODS_MAX = HOLDER_CGROUPS_MAX /* as many as Kubernetes reserves a claim for */
};

struct pod {
    uint64_t cgroup_id;
    bool announced; /* the journal and the history have it */
    unsigned record;
    char name[OBJECT_NAME_MAX + 1];
};

struct pod_group {
    char kube_namespace[NAMESPACE_MAX + 1];
    char first_name[OBJECT_NAME_MAX + 1]; /* of the pod for which the lease was made, which may have gone */
    char claim[OBJECT_NAME_MAX + 1];      /* or "" */
    unsigned count;
    struct pod *pods;
};

/* `claim` may be NULL. NULL when out of memory. */
struct pod_group *pod_group_new(const char *kube_namespace, const char *first_name, const char *claim);
void pod_group_free(struct pod_group *group);

/* NULL if the group has no such pod, or is NULL itself. */
struct pod *pod_find(const struct pod_group *group, uint64_t cgroup_id);

/* These two move the group's other pods. The first gives NULL when out of memory. */
struct pod *pod_add(struct pod_group *group, uint64_t cgroup_id, const char *name);
void pod_remove(struct pod_group *group, struct pod *pod);
