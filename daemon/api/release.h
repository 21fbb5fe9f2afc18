/* The requests about leases that the caller already has: releasing them, extending them, restarting a worker, and
 * their ROCm variables. */
#pragma once

#include "daemon/api/client.h"

void on_release(struct client *client, const Wire__Request *request);
void on_extend(struct client *client, const Wire__Request *request);
void on_restart_worker(struct client *client, const Wire__Request *request);
void on_environment(struct client *client, const Wire__Request *request);
