/* Queues that wait on the GPU for another queue's tickets: see proto/ring/dependency.h. The worker lets the waiting
 * queue reach the other's counter, keeps that page for as long as a wait may still read it, and fails a queue whose
 * ticket will never come. A client can forge what is read here, but only to the harm of its own queues. */
#pragma once

#include "daemon/worker/server/client.h"

/* For an AQL queue, `*kernel` is then the shader that waits; otherwise NULL. Asking again changes nothing. */
int client_add_dependency(struct client *client, const Worker__Depend *request, struct aql_kernel **kernel,
                          struct error *error);

/* Returns 1 while the queue waits for a ticket that can still come, and -EPIPE if that cannot; otherwise 0. Lowers
 * `timeout_ms`, where -1 is none, to when it must be called again. */
int client_check_dependencies(struct client *client, const struct client_queue *queue, int *timeout_ms,
                              struct error *error);

/* Before a queue is destroyed: takes over its pointers' page if others depend on it. */
void client_keep_counter(struct client *client, struct client_queue *queue);

/* Once the queue is off the hardware. */
void client_drop_dependencies(struct client *client, const struct client_queue *queue);
