/* The worker's request loop. */
#pragma once

#include "daemon/worker/server/client.h"

/* Returns 0 when the client has closed its socket, and an error when the worker cannot go on. `screen` is from
 * screen_start. */
int serve(struct session *session, int socket, int screen, struct error *error);
