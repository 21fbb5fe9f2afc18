/* Buffers that outlive their brokered lease. They stay charged to their user, and a process of that tenant that keeps
 * VRAM on a GPU where it has no lease is ended. */
#pragma once

#include "daemon/daemon.h"

/* Counts them now, and then ever more rarely for as long as they matter. */
void kept_memory_review(struct server *server);

/* The same, if the last count found any. */
void kept_memory_review_again(struct server *server);

/* The same, unless that is under way. */
void kept_memory_was_seen(struct server *server);

void kept_memory_free(struct server *server);
