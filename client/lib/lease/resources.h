/* What a brokered lease owns in this process: its buffers, queues and code objects, and the handles that the program
 * has of them.
 *
 * A program may free a lease and its objects in any order, from any threads. So a handle whose object goes with the
 * lease reads as zeros for the rest of the process's life, and its `lease` is then NULL. fork() leaves the child a
 * consistent copy of each lease, with `lock` and `broker.lock` free, which the child may read and free. */
#pragma once

#include "client/lib/lease/state.h"

/* From the making of a lease until just before it is freed. */
void resources_open(struct gpuvalet_lease *lease);
void resources_close(struct gpuvalet_lease *lease);

/* Abandons every resource. The lease can then get new ones. */
void resources_abandon(struct gpuvalet_lease *lease);

/* Fails for the NULL of a freed handle, and in a forked child. It makes no system call. */
int lease_check(const struct gpuvalet_lease *lease);

/* Zeroed memory for a handle, or NULL. A handle that is only zeroed, and not freed, is never given out again. */
void *lease_new_handle(struct gpuvalet_lease *lease, size_t size);
void lease_free_handle(struct gpuvalet_lease *lease, void *handle, size_t size);

void lease_add_resource(struct gpuvalet_lease *lease, struct lease_resource *resource, void *object,
                        void (*abandon)(void *object));
void lease_remove_resource(struct gpuvalet_lease *lease, struct lease_resource *resource);

/* Around the program's free of an object, given the handle's `lease` field. They keep the lease from being freed
 * meanwhile. After NULL the object has gone with its lease, or is about to, and there is nothing to do. */
struct gpuvalet_lease *lease_begin_free(struct gpuvalet_lease *const *owner);
void lease_end_free(struct gpuvalet_lease *lease);
