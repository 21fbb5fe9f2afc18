/* Buffers that outlive their brokered lease. They stay charged to their user, and a process of that tenant that keeps
 * VRAM on a GPU where it has no lease is ended. Nothing tells when a buffer goes, so they are counted now and then. */
#pragma once

#include "daemon/engine/core/engine.h"

int kept_memory_open(struct engine *engine);
void kept_memory_close(struct engine *engine);

/* Counts them now, and then ever more rarely for as long as they matter. Returns the number of that first count. */
uint64_t kept_memory_review(struct engine *engine);
bool kept_memory_has_counted(const struct engine *engine, uint64_t count);

/* The same, if the last count found any. */
void kept_memory_review_again(struct engine *engine);

/* The same, unless a count is under way or due. */
void kept_memory_was_seen(struct engine *engine);
