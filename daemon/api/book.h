/* The request for a booking. */
#pragma once

#include "daemon/api/client.h"

void on_book(struct client *client, const Wire__Request *request);
