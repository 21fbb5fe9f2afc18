/* The worker's request loop (proto/worker.proto). It serves one request at a time, and each gets one reply. A malformed
 * request ends the loop. */
#pragma once

#include "daemon/worker/server/client.h"

/* Returns 0 when the client has closed its socket, and an error when the worker cannot go on. `fd_filter` is from
 * fd_filter_start. */
int requests_serve(struct client *client, int socket, int fd_filter, struct error *error);
