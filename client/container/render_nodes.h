/* Which DRM nodes a container was given, by its configuration alone. A node that this misses is not leased, and the
 * gate then refuses it, so nothing here is a fence. */
#pragma once

#include "client/container/document.h"

enum {
    DRM_MINORS = 2048 /* as many as the gate covers */
};

struct given {
    bool any;
    bool minors[DRM_MINORS];
};

void given_find(json_object *config, const char *bundle, struct given *given);
