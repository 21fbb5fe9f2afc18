/* What the kubelet leaves on the node for each pod: a cgroup, which it makes before anything of the pod runs and
 * removes when the pod has ended, and a directory of logs, whose name has the pod's. Only root can make either. To read
 * these needs no right to list the cluster's pods, whose specs may hold secrets. */
#pragma once

#include "client/kubelet/names.h"
#include "client/kubelet/options.h"
#include "common/base/error.h"

#include <stdint.h>

/* Glob patterns below the cgroup root, for both of the kubelet's cgroup drivers. The second matches the parents of
 * pods' cgroups, with a slash. */
#define KUBEPODS_PATTERN "{kubepods,*kubepods.slice}"
#define POD_PARENTS_PATTERN KUBEPODS_PATTERN "/{,*burstable*/,*besteffort*/}"

struct pod {
    char kube_namespace[NAMESPACE_SIZE];
    char name[OBJECT_NAME_SIZE];
    char uid[UID_SIZE];
    uint64_t cgroup_id;
};

/* These start from the UID. */
int pod_find_cgroup(const struct options *options, struct pod *pod, struct error *error);
int pod_find(const struct options *options, struct pod *pod, struct error *error); /* its names too */

/* Has `inotify` report each pod's cgroup that is made or removed. Call it again after each report, as a directory that
 * is not there yet can be watched only after its parent has told of it. */
void pods_watch_cgroups(const struct options *options, int inotify);

/* From "NAMESPACE_NAME_UID". */
bool pod_from_log_directory(const char *name, struct pod *pod);

/* Takes the UID from the outermost pod's cgroup in a path. */
bool pod_from_cgroup_path(const char *path, struct pod *pod);
