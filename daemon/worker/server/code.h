/* A client's requests for code: loading code objects into VRAM, and describing their kernels. The worker keeps its own
 * copy of each file, so the client cannot change one after it was checked. */
#pragma once

#include "daemon/worker/server/client.h"

enum {
    SYMBOL_PAGE_COUNT = 128,
    SYMBOL_PAGE_BYTES = 8 << 10, /* of names, before the last */
};

struct symbol_page {
    Worker__Symbol symbols[SYMBOL_PAGE_COUNT], *pointers[SYMBOL_PAGE_COUNT];
};

int client_load_code(struct client *client, const Worker__LoadCode *request, Worker__Code *reply, struct error *error);
int client_unload_code(struct client *client, uint64_t id, bool keep_address, struct error *error);

/* `reply` points into `kernel`. */
int client_find_kernel(struct client *client, const Worker__FindKernel *request, struct aql_kernel *kernel,
                       Worker__Kernel *reply, struct error *error);
void client_describe_kernel(struct aql_kernel *kernel, Worker__Kernel *reply);

/* `reply` points into `page`. */
int client_list_symbols(struct client *client, const Worker__ListSymbols *request, struct symbol_page *page,
                        Worker__Reply *reply, struct error *error);
