/* Builds the engine's parts and takes them down. */
#pragma once

#include "daemon/engine/core/engine.h"

/* `engine` starts zeroed. From here on it may be closed. */
void engine_init(struct engine *engine, struct loop *loop, struct state *state, struct reporter *reporter,
                 void (*flush_lease)(struct lease *lease));

/* After the stored state is read. It asks for the first discovery. */
int engine_open(struct engine *engine);

/* After the first discovery, and before the first action. */
void engine_start(struct engine *engine);

/* Leases, the gate, workers and power keepers all stay. */
void engine_close(struct engine *engine);

/* Work from the start is still under way: a discovery, a clean, or the writing of the drains. */
bool engine_is_preparing(const struct engine *engine);
