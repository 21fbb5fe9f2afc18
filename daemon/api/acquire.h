/* The requests that begin a lease, take it up again on a new connection, or change its power lock. */
#pragma once

#include "daemon/api/client.h"

void on_acquire(struct client *client, const Wire__Request *request);
void on_attach(struct client *client, const Wire__Request *request);
void on_set_power(struct client *client, const Wire__Request *request);

/* What is wrong with the request in itself, or NULL. */
const char *acquire_mistake(const Wire__Acquire *acquire, enum lease_kind kind);
