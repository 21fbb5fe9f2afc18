#include "client/kubelet/options.h"

#include "client/kubelet/names.h"
#include "client/output/output.h"
#include "common/base/quantity.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HOOK_TIMEOUT_MS = 100000, /* by default the kubelet gives the container runtime two minutes */
    HOOK_TIMEOUT_MAX_MS = 3600000
};

static const char help[] = "Usage: gpuvalet-kubelet [OPTION]...\n"
                           "Offer this host's GPUs that have Scheduler=yes to Kubernetes, as a DRA driver\n"
                           "and as the device plugin for " RESOURCE_NAME ".\n"
                           "\n"
                           "  --node NAME              this node (default: the host's name)\n"
                           "  --kubeconfig FILE        for the API server (/etc/gpuvalet/kubeconfig)\n"
                           "  --no-dra                 be only the device plugin, which needs no API server\n"
                           "  --exempt NAMESPACE/NAME  let that DaemonSet or pod open every GPU\n"
                           "  --hook-timeout DURATION  how long a claim's container waits for its GPU (100s)\n"
                           "  --kubelet-dir DIR        the kubelet's --root-dir (/var/lib/kubelet)\n"
                           "  --pod-logs-dir DIR       the kubelet's podLogsDir (/var/log/pods)\n"
                           "  --cgroup-root DIR        the cgroup above kubepods (/sys/fs/cgroup)\n"
                           "  --cdi-dir DIR            where the container runtime reads CDI (/run/cdi)\n"
                           "  --runtime-dir DIR        for claims and receipts (/run/gpuvalet-kubelet)\n"
                           "  --help, --version\n";

static const struct option known[] = {{"node", required_argument, NULL, 'n'},
                                      {"kubeconfig", required_argument, NULL, 'k'},
                                      {"no-dra", no_argument, NULL, 'D'},
                                      {"exempt", required_argument, NULL, 'e'},
                                      {"kubelet-dir", required_argument, NULL, 'd'},
                                      {"pod-logs-dir", required_argument, NULL, 'l'},
                                      {"cgroup-root", required_argument, NULL, 'g'},
                                      {"cdi-dir", required_argument, NULL, 'c'},
                                      {"runtime-dir", required_argument, NULL, 'r'},
                                      {"hook", required_argument, NULL, 'H'},
                                      {"hook-timeout", required_argument, NULL, 't'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'V'},
                                      {0}};

/* The kubelet and the container runtime are given these paths, and run in other directories. */
static const char *absolute(const char *option, const char *path)
{
    if (path[0] != '/')
        usage_error("--%s needs a path that begins with /, not '%s'", option, path);
    return path;
}

static void add_agent(struct options *options, const char *agent)
{
    const char *slash = strchr(agent, '/');

    if (!slash || !is_namespace(format("%.*s", (int)(slash - agent), agent)) || !is_object_name(slash + 1))
        usage_error("--exempt takes one namespace and one DaemonSet's or pod's name in lower case, such as "
                    "monitoring/exporter, not '%s'",
                    agent);
    if (options->agent_count == AGENTS_MAX)
        usage_error("--exempt may be given at most %d times", AGENTS_MAX);
    options->agents[options->agent_count++] = agent;
}

/* The kubelet also lowers the case of its name. */
static const char *node_name(const char *given)
{
    static char name[OBJECT_NAME_SIZE + 1];

    if (given)
        (void)snprintf(name, sizeof(name), "%s", given);
    else
        gethostname(name, sizeof(name));
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!is_object_name(name))
        usage_error("'%s' cannot be a node's name: give --node the name that `kubectl get nodes` shows", name);
    return name;
}

static const char *own_path(void)
{
    static char path[PATH_MAX];

    if (!realpath("/proc/self/exe", path)) {
        say("cannot find this program through /proc/self/exe: %m");
        exit(EX_OSERR);
    }
    return path;
}

static void take(struct options *options, int key, const char *name)
{
    switch (key) {
    case 'n':
        options->node = optarg;
        break;
    case 'k':
        options->kubeconfig = optarg;
        break;
    case 'D':
        options->dra = false;
        break;
    case 'e':
        add_agent(options, optarg);
        break;
    case 'd':
        options->kubelet_dir = absolute(name, optarg);
        break;
    case 'l':
        options->pod_logs_dir = absolute(name, optarg);
        break;
    case 'g':
        options->cgroup_root = absolute(name, optarg);
        break;
    case 'c':
        options->cdi_dir = absolute(name, optarg);
        break;
    case 'r':
        options->runtime_dir = absolute(name, optarg);
        break;
    case 'H':
        options->hook = optarg;
        break;
    case 't':
        if (duration_parse(optarg, &options->hook_timeout_ms) < 0 || options->hook_timeout_ms < 1000 ||
            options->hook_timeout_ms > HOOK_TIMEOUT_MAX_MS)
            usage_error("--hook-timeout takes from 1s to 1h, such as 100s or 5min, not '%s'", optarg);
        break;
    case 'h':
    case 'V':
        (void)fputs(key == 'h' ? help : "gpuvalet-kubelet " GPUVALET_VERSION "\n", stdout);
        exit(output_finish(EX_OK));
    default:
        usage_error("see `gpuvalet-kubelet --help`");
    }
}

void options_parse(struct options *options, int argc, char **argv)
{
    *options = (struct options){.kubeconfig = "/etc/gpuvalet/kubeconfig",
                                .dra = true,
                                .hook_timeout_ms = HOOK_TIMEOUT_MS,
                                .kubelet_dir = "/var/lib/kubelet",
                                .pod_logs_dir = "/var/log/pods",
                                .cgroup_root = "/sys/fs/cgroup",
                                .cdi_dir = "/run/cdi",
                                .runtime_dir = "/run/gpuvalet-kubelet"};
    for (int key, index = 0; (key = getopt_long(argc, argv, "", known, &index)) != -1;)
        take(options, key, known[index].name);
    if (optind < argc)
        usage_error("gpuvalet-kubelet takes only options, not '%s'; see `gpuvalet-kubelet --help`", argv[optind]);
    if (options->hook)
        return;
    options->program = own_path();
    if (options->dra)
        options->node = node_name(options->node);
}
