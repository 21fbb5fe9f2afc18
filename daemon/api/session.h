/* The PAM module's request, at a login or a logout. It is answered once the cleans and the lease have been seen to. */
#pragma once

#include "daemon/api/client.h"

void on_session(struct client *client, const Wire__Request *request);
