/* The plugin's command line. The CDI hook is the same program, run with --hook. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DRIVER_NAME "gpuvalet"
#define RESOURCE_NAME "amd.com/gpu"

enum {
    AGENTS_MAX = 32
};

struct options {
    const char *program; /* its own path */
    const char *node;
    const char *kubeconfig;
    bool dra;
    const char *kubelet_dir, *pod_logs_dir, *cgroup_root, *cdi_dir, *runtime_dir;
    const char *agents[AGENTS_MAX]; /* each "NAMESPACE/NAME" */
    size_t agent_count;
    const char *hook; /* a claim's UID */
    uint64_t hook_timeout_ms;
};

/* Exits after --help, --version or a mistake. */
void options_parse(struct options *options, int argc, char **argv);
