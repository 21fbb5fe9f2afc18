/* The request for status, and the events for the clients that follow it. A follower that reads slowly gets the latest
 * state, not each one. */
#pragma once

#include "daemon/api/client.h"

void on_status(struct client *client, const Wire__Request *request);

/* Acts on the state's `changed`. */
void status_notify_followers(struct api *api);

/* The client's socket has room again. */
void status_catch_up(struct client *client);
