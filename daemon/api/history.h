/* The request for the history. The reply carries a pipe, which a task fills with the records that the caller may see.
 */
#pragma once

#include "daemon/api/client.h"

void on_history(struct client *client, const Wire__Request *request);
