/* The request for a receipt: which lease's the caller means, and whether they may have it. */
#pragma once

#include "daemon/api/client.h"

void on_receipt(struct client *client, const Wire__Request *request);
