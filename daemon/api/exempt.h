/* Root's request to exempt cgroups by id, and the list of them that an admin's status has. */
#pragma once

#include "daemon/api/client.h"

void on_exempt(struct client *client, const Wire__Request *request);

void exempt_describe(struct arena *arena, const struct client *client, Wire__Status *status);
