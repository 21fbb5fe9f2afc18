/* A container that was given the socket sees the GPUs, and nothing of the host's other tenants. */
#pragma once

#include "daemon/ipc/connection.h"

void redact_status(const struct peer *peer, Wire__Status *status);
