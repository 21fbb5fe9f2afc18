/* `gpuvalet partition`, and Partition= in the configuration. */
#pragma once

#include "daemon/ipc/connection.h"

void on_partition(struct peer *peer, const Wire__Request *request);

/* Takes the switch under way, if any, a step further. True when that has given the policy something to do. */
bool repartition_advance(struct server *server);
void repartition_free(struct server *server);

/* Blocks. Applies Partition= to the GPUs that are new in this boot; true when the machine needs probing again. */
bool repartition_as_configured(const struct server *server, const struct config *config, const struct machine *machine,
                               struct error *failure);
