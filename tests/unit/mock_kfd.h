/* A worker's session on just enough of KFD, in this process, for the sanitizers that cannot run in the guest. It has
 * two GPUs and runs SDMA packets. It proves nothing about the driver: the guest tests are for that. */
#pragma once

#include "daemon/worker/server/client.h"

/* Each GTT buffer starts with those bytes. */
void mock_session_open(struct session *session, const void *contents, size_t size);
void mock_session_close(struct session *session);

/* serve, with a thread for the process that screens descriptors. */
int mock_serve(struct session *session, int socket, struct error *error);

/* So many of the next allocations are exported as another buffer. */
void mock_mistake_exports(unsigned count);
