#include "client/kubelet/pods.h"

#include "client/output/output.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

enum {
    UID_LENGTH_MIN = 32 /* a static pod's has no dashes */
};

/* NULL unless exactly one path matches. */
static const char *only_match(const char *pattern)
{
    glob_t found;
    const char *path = NULL;

    if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) == 0 && found.gl_pathc == 1)
        path = format("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void replace_all(char *text, char old, char new)
{
    while ((text = strchr(text, old)))
        *text = new;
}

int pod_find_cgroup(const struct options *options, struct pod *pod, struct error *error)
{
    char in_slice[UID_SIZE]; /* a dash in a slice's name would be a level of the tree */
    struct stat cgroup;

    TEXT_FORMAT(in_slice, "%s", pod->uid);
    replace_all(in_slice, '-', '_');
    const char *path =
        only_match(format("%s/" POD_PARENTS_PATTERN "{pod%s,*-pod%s.slice}", options->cgroup_root, pod->uid, in_slice));
    if (!path || stat(path, &cgroup) < 0)
        return error_set(error, -ESRCH,
                         "pod %s has no cgroup below %s: it has ended, or --cgroup-root differs from the kubelet's "
                         "cgroupRoot, or the kubelet has cgroupsPerQOS off",
                         pod->uid, options->cgroup_root);
    pod->cgroup_id = cgroup.st_ino;
    return 0;
}

int pod_find(const struct options *options, struct pod *pod, struct error *error)
{
    const char *logs = only_match(format("%s/*_%s", options->pod_logs_dir, pod->uid));

    if (!logs || !pod_from_log_directory(strrchr(logs, '/') + 1, pod))
        return error_set(error, -ESRCH,
                         "pod %s has no directory in %s to give its name: it has ended, or --pod-logs-dir differs from "
                         "the kubelet's podLogsDir",
                         pod->uid, options->pod_logs_dir);
    return pod_find_cgroup(options, pod, error);
}

void pods_watch_cgroups(const struct options *options, int inotify)
{
    glob_t parents;
    const uint32_t events = IN_CREATE | IN_DELETE | IN_ONLYDIR;

    inotify_add_watch(inotify, options->cgroup_root, events);
    /* The second round finds what was made before the first had watched its parent. */
    for (int round = 0; round < 2; round++) {
        if (glob(format("%s/" POD_PARENTS_PATTERN, options->cgroup_root), GLOB_BRACE, NULL, &parents) != 0)
            return;
        for (size_t i = 0; i < parents.gl_pathc; i++)
            if (inotify_add_watch(inotify, parents.gl_pathv[i], events) < 0 && errno != ENOENT)
                say("cannot watch %s for pods: %m. Raise fs.inotify.max_user_watches", parents.gl_pathv[i]);
        globfree(&parents);
    }
}

bool pod_from_log_directory(const char *name, struct pod *pod)
{
    const char *first = strchr(name, '_');
    const char *last = strrchr(name, '_');

    if (first == last)
        return false;
    const char *kube_namespace = format("%.*s", (int)(first - name), name);
    const char *pod_name = format("%.*s", (int)(last - first - 1), first + 1);
    if (!is_namespace(kube_namespace) || !is_object_name(pod_name) || !is_uid(last + 1))
        return false;
    TEXT_FORMAT(pod->kube_namespace, "%s", kube_namespace);
    TEXT_FORMAT(pod->name, "%s", pod_name);
    TEXT_FORMAT(pod->uid, "%s", last + 1);
    return true;
}

bool pod_from_cgroup_path(const char *path, struct pod *pod)
{
    for (const char *at = path; (at = strstr(at, "pod"));) {
        at += strlen("pod");
        size_t length = strspn(at, "0123456789abcdef-_");

        if (length < UID_LENGTH_MIN || length >= UID_SIZE)
            continue;
        TEXT_FORMAT(pod->uid, "%.*s", (int)length, at);
        replace_all(pod->uid, '_', '-');
        return is_uid(pod->uid);
    }
    return false;
}
