/* A worker's server on just enough of KFD, in this process, for the sanitizers that cannot run in the guest. It has
 * two GPUs and runs SDMA packets. It proves nothing about the driver: the guest tests are for that. */
#pragma once

#include "daemon/worker/server/client.h"

/* Each GTT buffer starts with those bytes. */
void mock_client_open(struct client *client, const void *contents, size_t size);
void mock_client_close(struct client *client);

/* requests_serve, with a thread in place of the descriptor filter's process. */
int mock_serve(struct client *client, int socket, struct error *error);

/* So many of the next allocations are exported as another buffer. */
void mock_mistake_exports(unsigned count);

/* How many more bytes the driver gives, of all kinds together. */
void mock_set_room(uint64_t bytes);

/* Changes only what the driver reports, and not what it gives. */
void mock_set_available_vram(uint64_t bytes);
