/* Waits for a lease through libgpuvalet, and tells the user on standard error how the wait goes. Failures are left for
 * client_error(), like those of a connection. */
#pragma once

#include <gpuvalet.h>

/* The library keeps its own message. After a failed call of the library this copies it. Returns `result`. */
int library_result(int result);

/* Returns once the lease is active. `wanted` names the request in messages: "2 GPUs". */
int acquire_with_progress(enum gpuvalet_kind kind, const struct gpuvalet_request *request, const char *wanted,
                          struct gpuvalet_lease **lease);

/* Prints the unread notices. */
void say_notices(struct gpuvalet_lease *lease);

const char *describe_granted_gpus(struct gpuvalet_lease *lease); /* as describe_ids() */
