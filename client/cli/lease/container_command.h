/* Command lines of Docker and Podman. A container does not start in its client's cgroup, so a lease of `run` would
 * never reach it. */
#pragma once

#include "client/cli/lease/acquire.h"

#include <stdbool.h>

struct engine_command {
    const char *engine; /* "docker" or "podman" */
    bool sudo;
    char **words;
    char **options; /* what follows `run` or `create`; NULL for Compose, whose devices are in a file */
    char **image;
};

/* Whether the command makes a container outside its caller's cgroup. */
bool engine_command_read(char **words, struct engine_command *command);

/* Prints the command that leases the wanted GPUs, and returns the exit status. */
int engine_advise(const struct engine_command *command, const struct lease_options *wanted);
