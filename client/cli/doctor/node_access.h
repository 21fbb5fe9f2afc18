/* Why this process cannot get at a GPU's device node, where the gate is not the cause. */
#pragma once

#include <stdbool.h>

struct obstacle {
    const char *cause; /* a scratch string; NULL where there is none */
    const char *remedy;
    bool of_sandbox; /* else it lies in the node itself */
};

/* Opens nothing. Without `leased` it does not even ask the gate, which would record a refusal. */
struct obstacle node_obstacle(const char *path, bool leased);
