/* The requests about detached jobs. A job is known only to its owner and to root. */
#pragma once

#include "daemon/api/client.h"

void on_upload(struct client *client, const Wire__Request *request);
void on_submit(struct client *client, const Wire__Request *request);
void on_jobs(struct client *client, const Wire__Request *request);
void on_cancel(struct client *client, const Wire__Request *request);
