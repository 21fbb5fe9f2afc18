/* A client's requests for code: loading code objects into VRAM, and describing their kernels. The worker keeps its own
 * copy of each file, so the client cannot change one after it was checked. */
#pragma once

#include "daemon/worker/server/client.h"

int client_load_code(struct client *client, const Worker__LoadCode *request, Worker__Code *reply, struct error *error);
int client_unload_code(struct client *client, uint64_t id, struct error *error);

/* `reply` points into `kernel`. */
int client_find_kernel(struct client *client, const Worker__FindKernel *request, struct aql_kernel *kernel,
                       Worker__Kernel *reply, struct error *error);
