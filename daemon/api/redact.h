/* A container that was given the socket sees the GPUs, and nothing of the host's other tenants. */
#pragma once

#include "daemon/api/client.h"

void redact_status(const struct client *client, Wire__Status *status);
