/* The request that reads a GPU's partition modes, or switches them. */
#pragma once

#include "daemon/api/client.h"

void on_partition(struct client *client, const Wire__Request *request);
