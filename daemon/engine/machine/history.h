/* The history on the event loop: answering for it and keeping it within its size, both through helpers. */
#pragma once

#include "daemon/ipc/connection.h"

/* Without a history the daemon goes on, and says so. */
void history_service_open(struct server *server);
void history_service_close(struct server *server);

/* Once the configuration is in force, and whenever it has changed. */
void history_service_configure(struct server *server);

void on_history(struct peer *peer, const Wire__Request *request);
