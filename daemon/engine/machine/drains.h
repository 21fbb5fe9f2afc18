/* Drains outlast the boot and the state file, in a file of their own beside the history. */
#pragma once

#include "daemon/daemon.h"

/* After records_load. */
int drains_open(struct server *server, struct error *error);
void drains_close(struct server *server);

/* After each look at the machine: drains the devices that the list names. */
void drains_apply(struct server *server);

/* After an admin's order: makes the list say what the devices do. */
void drains_note(struct server *server);

void drains_write_if_due(struct server *server);
bool drains_are_being_written(const struct server *server);

/* Why the last write failed, or "". */
const char *drains_failure(const struct server *server);
