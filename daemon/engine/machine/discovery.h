/* A discovery brings the gate, the device nodes and the policy into line with the machine and the configuration. The
 * first one starts the policy, and stops the daemon if it fails. One runs at a time; ask for one with
 * discovery_request. */
#pragma once

#include "common/base/error.h"
#include "daemon/engine/core/engine.h"

int discovery_open(struct engine *engine);
void discovery_close(struct engine *engine);

void discovery_start_if_due(struct engine *engine);

/* One is due or under way. */
bool discovery_is_busy(const struct engine *engine);

/* True once after each discovery that has been applied. */
bool discovery_take_news(struct engine *engine);

struct reload_outcome {
    uint64_t sequence; /* when the configuration began to be read */
    struct error failure;
};
const struct reload_outcome *discovery_last_reload(const struct engine *engine);
