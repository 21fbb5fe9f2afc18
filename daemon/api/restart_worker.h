/* The RestartWorker request. */
#pragma once

#include "daemon/api/client.h"

void on_restart_worker(struct client *client, const Wire__Request *request);
