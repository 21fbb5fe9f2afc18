/* A cgroup's path in Service= and Exempt=, for a container or anything else that has no unit of its own. */
#pragma once

#include "daemon/config/config.h"

enum {
    CGROUP_PATH_DEPTH_MAX = 8
};

/* Whether the text is meant as one, well formed or not. */
bool config_is_cgroup_path(const char *text);

/* Gives the path from the root of the tree, such as /lxc/101, however it was spelled. */
int config_cgroup_path(const char *text, char path[UNIT_NAME_SIZE], struct error *error);
