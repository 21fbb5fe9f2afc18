/* Adds to a status the processes on its GPUs, as far as the client may see them. A container sees none. Where the
 * host's /proc has hidepid=, a user sees their own and how many others there are. */
#pragma once

#include "daemon/api/client.h"
#include "proto/arena.h"

/* `status` has its GPUs already. */
void processes_describe(struct arena *arena, const struct client *client, Wire__Status *status);

/* Asks the directory service about their users. True while an answer is worth waiting for. */
bool processes_await_names(const struct client *client);
