/* The API turns connections into clients, has their requests answered, and tells them what has changed. */
#pragma once

#include "daemon/api/client.h"

/* `api` starts zeroed. Clients are served from here on, and go when the IPC is closed. */
void api_start(struct api *api, struct engine *engine, struct ipc *ipc, uint64_t descriptor_limit);
void api_close(struct api *api);

/* After each event, once the engine has done what was due: sends the replies and events that have waited for that. */
void api_flush(struct api *api);
