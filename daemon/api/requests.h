/* Who may ask what, and which handler answers. A new request is a message in proto/gpuvalet.proto, a handler in this
 * folder, and a row in requests.c's table. */
#pragma once

#include "daemon/api/client.h"

void request_dispatch(struct client *client, const Wire__Request *request);
