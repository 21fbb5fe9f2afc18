#include "client/kubelet/allocations.h"

#include "client/kubelet/checkpoint.h"
#include "client/kubelet/pods.h"
#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <glob.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>

#define MARKER_SUFFIX ".allocated"
#define TASK_NAME "read allocations"

enum {
    ADMISSION_SECONDS = 30, /* a pod that has no cgroup by then was refused or deleted */
    LATE_SECONDS = 5,       /* long enough for a task that fails once to be tried again */
    NAMES_MAX = 4 * DEVICES_MAX
};

struct names {
    char all[NAMES_MAX][DEVICE_NAME_SIZE];
    size_t count;
    bool overflowed;
};

/* The task's reply. */
struct answer {
    struct names allocated;
    struct names spent;  /* their markers stand for no pod now */
    time_t next_seconds; /* until a marker runs out, or 0 */
};

_Static_assert(sizeof(struct answer) <= TASK_REPLY_MAX, "the answer is a task's reply");

enum knowledge {
    PENDING,
    KNOWN,
    LATE
};

struct allocations {
    void (*changed)(struct plugin *plugin);
    struct event *changes; /* inotify's */
    struct event *marker_timer, *late_timer;
    enum knowledge knowledge;
    bool added; /* by Allocate, since the task was last asked for */
    struct names allocated;
};

static bool names_have(const struct names *names, const char *device)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->all[i], device) == 0)
            return true;
    return false;
}

static void names_add(struct names *names, const char *device)
{
    if (!is_device_name(device) || names_have(names, device))
        return;
    if (names->count == NAMES_MAX) {
        names->overflowed = true;
        return;
    }
    TEXT_FORMAT(names->all[names->count], "%s", device);
    names->count++;
}

static const char *marker_path(const struct options *options, const char *device)
{
    return format("%s/%s" MARKER_SUFFIX, options->runtime_dir, device);
}

static void add_live_pods(const struct options *options, json_object *checkpoint, struct names *allocated)
{
    for (size_t i = 0; i < checkpoint_container_count(checkpoint); i++) {
        struct assignment container = checkpoint_container(checkpoint, i);
        struct pod pod = {0};
        struct error ignored;

        if (container.device_count == 0)
            continue;
        TEXT_FORMAT(pod.uid, "%s", container.pod_uid);
        if (pod_find_cgroup(options, &pod, &ignored) < 0)
            continue;
        for (size_t j = 0; j < container.device_count; j++)
            names_add(allocated, container.devices[j]);
    }
}

static bool is_before(struct timespec first, struct timespec second)
{
    return first.tv_sec != second.tv_sec ? first.tv_sec < second.tv_sec : first.tv_nsec < second.tv_nsec;
}

/* A checkpoint from before the marker has the device's previous pod. */
static void review_marker(const char *path, struct timespec checkpoint_time, struct answer *answer)
{
    const char *file = strrchr(path, '/') + 1;
    const char *device = format("%.*s", (int)(strlen(file) - strlen(MARKER_SUFFIX)), file);
    struct stat marker;

    if (stat(path, &marker) < 0)
        return;
    time_t left = ADMISSION_SECONDS - labs(time(NULL) - marker.st_mtime); /* the clock may have been set back */
    if (left <= 0 || (names_have(&answer->allocated, device) && !is_before(checkpoint_time, marker.st_mtim))) {
        names_add(&answer->spent, device);
        return;
    }
    names_add(&answer->allocated, device);
    if (answer->next_seconds == 0 || left < answer->next_seconds)
        answer->next_seconds = left;
}

static int read_work(void *context, const void *input, struct task_result *result)
{
    const struct options *options = &((const struct plugin *)context)->options;
    struct answer answer = {0};
    struct stat file = {0};
    glob_t markers;

    (void)input;
    /* There is no checkpoint before the first pod. */
    if (stat(checkpoint_path(options), &file) == 0 || errno != ENOENT) {
        json_object *checkpoint = checkpoint_load(options, &result->error);

        if (!checkpoint)
            return -EIO;
        add_live_pods(options, checkpoint, &answer.allocated);
        json_object_put(checkpoint);
    }
    if (glob(marker_path(options, "*"), GLOB_NOSORT, NULL, &markers) == 0) {
        for (size_t i = 0; i < markers.gl_pathc; i++)
            review_marker(markers.gl_pathv[i], file.st_mtim, &answer);
        globfree(&markers);
    }
    memcpy(result->reply, &answer, sizeof(answer));
    return 0;
}

/* Markers are removed here, as the task could remove one that Allocate has just written anew. */
static void take_answer(void *context, const struct task_result *result)
{
    struct plugin *plugin = context;
    struct allocations *allocations = plugin->allocations;
    struct answer answer;

    if (allocations->added)
        return;
    memcpy(&answer, result->reply, sizeof(answer));
    for (size_t i = 0; i < answer.spent.count; i++)
        unlink(marker_path(&plugin->options, answer.spent.all[i]));
    evtimer_del(allocations->late_timer);
    evtimer_del(allocations->marker_timer);
    if (answer.next_seconds > 0)
        evtimer_add(allocations->marker_timer, &(struct timeval){.tv_sec = answer.next_seconds});
    allocations->allocated = answer.allocated;
    allocations->knowledge = KNOWN;
    allocations->changed(plugin);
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

static void on_change(evutil_socket_t fd, short what, void *context)
{
    static const struct task_kind kind = {.work = read_work, .done = take_answer};
    struct plugin *plugin = context;
    struct allocations *allocations = plugin->allocations;

    (void)fd, (void)what;
    watch_again(&plugin->options, event_get_fd(allocations->changes));
    if (allocations->knowledge == LATE) {
        task_restart(&plugin->tasks, TASK_NAME, &kind); /* it may never end */
    } else {
        task_repeat(&plugin->tasks, TASK_NAME, &kind);
        if (!evtimer_pending(allocations->late_timer, NULL))
            evtimer_add(allocations->late_timer, &(struct timeval){.tv_sec = LATE_SECONDS});
    }
    if (allocations->added)
        allocations->changed(plugin);
    allocations->added = false;
}

static void on_late(evutil_socket_t fd, short what, void *context)
{
    struct plugin *plugin = context;

    (void)fd, (void)what;
    say("%s has not been read in %d s, so no GPU is offered to claims: check that file and its disk",
        checkpoint_path(&plugin->options), LATE_SECONDS);
    plugin->allocations->knowledge = LATE;
    plugin->allocations->changed(plugin);
}

int allocations_open(struct plugin *plugin, struct event_base *events, void (*changed)(struct plugin *plugin),
                     struct error *error)
{
    int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    if (inotify < 0)
        return error_set(error, -errno, "cannot watch for pods: %m. Raise fs.inotify.max_user_instances");
    struct allocations *allocations = plugin->allocations = must(calloc(1, sizeof(*allocations)));
    allocations->changed = changed;
    allocations->changes = must(event_new(events, inotify, EV_READ | EV_PERSIST, on_change, plugin));
    allocations->marker_timer = must(evtimer_new(events, on_change, plugin));
    allocations->late_timer = must(evtimer_new(events, on_late, plugin));
    event_add(allocations->changes, NULL);
    event_active(allocations->changes, EV_READ, 0);
    return 0;
}

void allocations_close(struct plugin *plugin)
{
    struct allocations *allocations = plugin->allocations;

    if (!allocations)
        return;
    int inotify = event_get_fd(allocations->changes);
    event_free(allocations->changes);
    event_free(allocations->marker_timer);
    event_free(allocations->late_timer);
    close(inotify);
    free(allocations);
    plugin->allocations = NULL;
}

int allocations_add(struct plugin *plugin, const char *device, struct error *error)
{
    struct allocations *allocations = plugin->allocations;
    const char *path = marker_path(&plugin->options, device);

    if (!allocations)
        return 0;
    int r = file_replace(path, "", 0600);
    if (r < 0)
        return error_set(error, r, "cannot write %s: %m", path);
    names_add(&allocations->allocated, device);
    allocations->added = true;
    event_active(allocations->changes, EV_READ, 0);
    return 0;
}

bool allocations_are_pending(const struct plugin *plugin)
{
    return plugin->allocations->knowledge == PENDING;
}

const char *allocations_fault(const struct plugin *plugin)
{
    if (plugin->allocations->knowledge != KNOWN)
        return "the kubelet's checkpoint cannot be read: see `journalctl -u gpuvalet-kubelet` on the node";
    if (plugin->allocations->allocated.overflowed)
        return format("the kubelet's checkpoint gives pods more than %d devices: drain the node", NAMES_MAX);
    return NULL;
}

bool is_allocated(const struct plugin *plugin, const char *device)
{
    return allocations_fault(plugin) || names_have(&plugin->allocations->allocated, device);
}
