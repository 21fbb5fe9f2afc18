/* An admin's requests: clean, drain, resume, revoke, isolate and reload. Each is answered once it has taken effect. */
#pragma once

#include "daemon/api/client.h"

void on_admin(struct client *client, const Wire__Request *request);
