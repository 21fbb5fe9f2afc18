#include "client/kubelet/agents.h"

#include "client/kubelet/pods.h"
#include "client/output/output.h"
#include "common/base/directory.h"
#include "common/base/scope.h"

#include <string.h>
#include <sys/inotify.h>

enum {
    SUFFIX_LENGTH = 5, /* of the random part of a DaemonSet's pod's name */
    AGENT_PODS_MAX = GPUVALET_EXEMPT_CGROUPS_MAX
};

static bool is_agent(const struct options *options, const struct pod *pod)
{
    const char *name = format("%s/%s", pod->kube_namespace, pod->name);
    const char *dash = strrchr(pod->name, '-');
    const char *set = dash && strlen(dash + 1) == SUFFIX_LENGTH
                          ? format("%s/%.*s", pod->kube_namespace, (int)(dash - pod->name), pod->name)
                          : name;

    for (size_t i = 0; i < options->agent_count; i++)
        if (strcmp(options->agents[i], name) == 0 || strcmp(options->agents[i], set) == 0)
            return true;
    return false;
}

static int exempt_work(void *context, const void *input, struct task_result *result)
{
    const struct options *options = &((const struct plugin *)context)->options;
    AUTO_CLOSEDIR DIR *logs = NULL;
    uint64_t cgroups[AGENT_PODS_MAX];
    size_t count = 0;
    int r = options->agent_count > 0 ? directory_open(&logs, "%s", options->pod_logs_dir) : 0;

    (void)input;
    if (r < 0 && r != -ENOENT)
        say("no agent is exempt, because %s cannot be read: %s", options->pod_logs_dir, strerror(-r));
    for (const struct dirent *entry; logs && (entry = readdir(logs));) {
        struct pod pod;

        if (!pod_from_log_directory(entry->d_name, &pod) || !is_agent(options, &pod) ||
            pod_find_cgroup(options, &pod, &result->error) < 0)
            continue;
        if (count < AGENT_PODS_MAX)
            cgroups[count++] = pod.cgroup_id;
        else
            say("pod %s/%s is not exempt: at most %d may be", pod.kube_namespace, pod.name, AGENT_PODS_MAX);
    }
    r = gpuvalet_exempt_cgroups(cgroups, count);
    return r < 0 ? error_set(&result->error, r, "cannot tell the daemon which pods are exempt: %s", gpuvalet_error())
                 : 0;
}

/* A new pod gets its cgroup and then its logs, but after a reboot it has its logs already. */
static void watch_directories(const struct options *options, int inotify)
{
    inotify_add_watch(inotify, options->pod_logs_dir, IN_CREATE | IN_DELETE | IN_ONLYDIR);
    pods_watch_cgroups(options, inotify);
}

void agents_update(struct agents *agents)
{
    static const struct task_kind kind = {.work = exempt_work};

    if (agents->changes)
        watch_directories(&agents->plugin->options, event_get_fd(agents->changes));
    task_restart(&agents->plugin->tasks, "exempt", &kind);
}

static void on_change(evutil_socket_t inotify, short what, void *agents)
{
    char events[4096];

    (void)what;
    while (read(inotify, events, sizeof(events)) > 0)
        continue;
    agents_update(agents);
}

int agents_open(struct agents *agents, struct plugin *plugin, struct event_base *events, struct error *error)
{
    *agents = (struct agents){.plugin = plugin};
    if (plugin->options.agent_count == 0)
        return 0;
    int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify < 0)
        return error_set(error, -errno, "cannot watch for agents' pods: %m. Raise fs.inotify.max_user_instances");
    agents->changes = must(event_new(events, inotify, EV_READ | EV_PERSIST, on_change, agents));
    event_add(agents->changes, NULL);
    return 0;
}

void agents_close(struct agents *agents)
{
    if (!agents->changes)
        return;
    int inotify = event_get_fd(agents->changes);
    event_free(agents->changes);
    close(inotify);
}
