/* Keeps a lease's clients informed: each gets the lease's description whenever something that it acts on has changed.
 */
#pragma once

#include "daemon/api/client.h"

/* The client follows the lease from now on, and the lease's next description answers its request. */
void client_attach(struct client *client, struct lease *lease);

/* A lease that is not yet granted ends when its last client has gone. */
void client_detach(struct client *client);

void notify_lease_clients(struct lease *lease);
void notify_changed_leases(struct state *state);
