/* Tells a client what one of its GPUs has, and what is left of its limits there, since a sandbox has no sysfs. */
#pragma once

#include "daemon/worker/server/client.h"

enum {
    FACT_COUNT = WORKER__DESCRIBE__FACT__HANG_LIMIT_MS + 1
};

/* Fills `facts`, which Describe.Fact indexes. It works after a failure of the GPU too. */
int client_describe(struct client *client, const Worker__Describe *request, uint64_t facts[FACT_COUNT],
                    struct error *error);
