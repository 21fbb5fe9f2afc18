#include "daemon/state/pod.h"

#include "common/base/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct pod_group *pod_group_new(const char *kube_namespace, const char *first_name, const char *claim)
{
    struct pod_group *group = calloc(1, sizeof(*group));

    if (!group)
        return NULL;
    TEXT_FORMAT(group->kube_namespace, "%s", kube_namespace);
    TEXT_FORMAT(group->first_name, "%s", first_name);
    TEXT_FORMAT(group->claim, "%s", claim ? claim : "");
    return group;
}

void pod_group_free(struct pod_group *group)
{
    if (group)
        free(group->pods);
    free(group);
}

struct pod *pod_find(const struct pod_group *group, uint64_t cgroup_id)
{
    for (unsigned i = 0; group && i < group->count; i++)
        if (group->pods[i].cgroup_id == cgroup_id)
            return &group->pods[i];
    return NULL;
}

struct pod *pod_add(struct pod_group *group, uint64_t cgroup_id, const char *name)
{
    assert(group->count < CLAIM_PODS_MAX);
    struct pod *grown = reallocarray(group->pods, group->count + 1, sizeof(*grown));
    if (!grown)
        return NULL;
    group->pods = grown;

    struct pod *pod = &grown[group->count++];
    *pod = (struct pod){.cgroup_id = cgroup_id};
    TEXT_FORMAT(pod->name, "%s", name);
    return pod;
}

void pod_remove(struct pod_group *group, struct pod *pod)
{
    group->count--;
    memmove(pod, pod + 1, (size_t)(group->pods + group->count - pod) * sizeof(*pod));
}
