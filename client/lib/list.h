/* gpuvalet_list: a snapshot of the host's GPUs. */
#pragma once

#include "client/ipc/connection.h"
#include "client/lib/include/gpuvalet.h"

/* Takes the reply, which has a status, also when it fails. */
int list_from_status(struct reply *reply, struct gpuvalet_list **list);
