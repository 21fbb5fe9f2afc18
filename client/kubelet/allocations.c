#include "client/kubelet/allocations.h"

#include "client/kubelet/checkpoint.h"
#include "client/kubelet/pods.h"
#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>

enum {
    ADMISSION_SECONDS = 30 /* a pod that has no cgroup by then was refused or deleted */
};

static const char *marker_path(const struct options *options, const char *device)
{
    return format("%s/%s.allocated", options->runtime_dir, device);
}

int allocations_open(struct plugin *plugin, struct event_base *events, event_callback_fn changed, struct error *error)
{
    int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    if (inotify < 0)
        return error_set(error, -errno, "cannot watch for pods: %m. Raise fs.inotify.max_user_instances");
    plugin->allocation_changes = must(event_new(events, inotify, EV_READ, changed, plugin));
    return 0;
}

void allocations_close(struct plugin *plugin)
{
    if (!plugin->allocation_changes)
        return;
    int inotify = event_get_fd(plugin->allocation_changes);
    event_free(plugin->allocation_changes);
    close(inotify);
    free(plugin->allocated);
}

int allocations_add(struct plugin *plugin, const char *device, struct error *error)
{
    const char *path = marker_path(&plugin->options, device);

    if (!plugin->allocation_changes)
        return 0;
    int r = file_replace(path, "", 0600);
    if (r < 0)
        return error_set(error, r, "cannot write %s: %m", path);
    event_active(plugin->allocation_changes, EV_TIMEOUT, 0);
    return 0;
}

static void watch_again(const struct options *options, int inotify)
{
    const char *directory = format("%s/" CHECKPOINT_DIRECTORY, options->kubelet_dir);
    char events[4096];

    while (read(inotify, events, sizeof(events)) > 0)
        continue;
    inotify_add_watch(inotify, options->kubelet_dir, IN_CREATE);
    if (inotify_add_watch(inotify, directory, IN_MOVED_TO | IN_CLOSE_WRITE | IN_DELETE) < 0 && errno != ENOENT)
        say("cannot watch %s: %m. Raise fs.inotify.max_user_watches", directory);
    pods_watch_cgroups(options, inotify);
}

static bool has_live_pod(const struct options *options, json_object *checkpoint, const char *device)
{
    struct assignment assignment;
    struct pod pod = {0};
    struct error ignored;

    if (checkpoint_find(checkpoint, device, &assignment, &ignored) < 0)
        return false;
    TEXT_FORMAT(pod.uid, "%s", assignment.pod_uid);
    return pod_find_cgroup(options, &pod, &ignored) == 0;
}

static bool is_before(struct timespec first, struct timespec second)
{
    return first.tv_sec != second.tv_sec ? first.tv_sec < second.tv_sec : first.tv_nsec < second.tv_nsec;
}

/* For how many more seconds the marker stands for a pod. A checkpoint from before it has the device's previous pod. */
static time_t review_marker(const char *path, bool live_pod, struct timespec checkpoint_time)
{
    struct stat marker;

    if (stat(path, &marker) < 0)
        return 0;
    time_t age = labs(time(NULL) - marker.st_mtime); /* the clock may have been set back */
    if (age < ADMISSION_SECONDS && (!live_pod || is_before(checkpoint_time, marker.st_mtim)))
        return ADMISSION_SECONDS - age;
    unlink(path);
    return 0;
}

void allocations_update(struct plugin *plugin)
{
    const struct options *options = &plugin->options;
    struct devices devices = devices_of(plugin->gpus);
    struct stat file = {0};
    struct timeval next = {0};
    struct error ignored; /* there is no checkpoint before the first pod, and PreStartContainer reports a bad one */
    const char *names = " ";

    watch_again(options, event_get_fd(plugin->allocation_changes));
    (void)stat(checkpoint_path(options), &file);
    json_object *checkpoint = checkpoint_load(options, &ignored);
    for (size_t i = 0; i < devices.count; i++) {
        const char *name = devices.all[i].name;
        bool live_pod = has_live_pod(options, checkpoint, name);
        time_t left = review_marker(marker_path(options, name), live_pod, file.st_mtim);

        if (live_pod || left > 0)
            names = format("%s%s ", names, name);
        if (left > 0 && (next.tv_sec == 0 || left < next.tv_sec))
            next.tv_sec = left;
    }
    json_object_put(checkpoint);
    free(plugin->allocated);
    plugin->allocated = must(strdup(names));
    event_add(plugin->allocation_changes, next.tv_sec > 0 ? &next : NULL);
}

bool is_allocated(const struct plugin *plugin, const char *device)
{
    return plugin->allocated && strstr(plugin->allocated, format(" %s ", device));
}
