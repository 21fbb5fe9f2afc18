/* What the worker does between requests: it follows the daemon's timeslice commands, stops a queue that has failed, and
 * stops all of the client's queues when one hangs. */
#pragma once

#include "daemon/worker/server/client.h"

int monitor_set_hang_limit(struct client *client, uint64_t limit_ms, struct error *error);

/* Returns 0 once `socket` has a request that may be served. After a failure the worker must exit. */
int monitor_until_request(struct client *client, int socket, struct error *error);
