/* Which GPUs to ask for on a container's behalf: those that it was given or, where it wants any one, those that it
 * named and one more. A request either names GPUs or leaves the choice to the daemon, so the second can take several
 * tries. The texts are scratch memory. */
#pragma once

#include "client/container/render_nodes.h"
#include "client/ipc/connection.h"

struct choices {
    size_t size;                 /* how many devices each has */
    size_t count;                /* 0 when the container needs no lease */
    const char *ids[DRM_MINORS]; /* each such as "0,1.3", the likeliest first; NULL for any one GPU */
};

/* `init` is the container's first process. */
void choices_find(const Wire__Status *status, const struct render_nodes *nodes, uint32_t init, struct choices *choices);
