/* Which render nodes a container was given, going by its config.json alone. A node that this misses is not leased, and
 * the gate then refuses it, so security does not rest on this file. */
#pragma once

#include "client/container/document.h"

enum {
    DRM_MINORS = 2048 /* as many as the gate covers */
};

struct render_nodes {
    bool any;
    bool minors[DRM_MINORS];
    bool wants_one;         /* of those that it has not named, as with the CDI name `any` */
    bool named[DRM_MINORS]; /* by another CDI name */
};

static inline bool render_nodes_have(const struct render_nodes *nodes, uint32_t minor)
{
    return minor < DRM_MINORS && nodes->minors[minor];
}

void render_nodes_find(json_object *config, const char *bundle, struct render_nodes *nodes);
