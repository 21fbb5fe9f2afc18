/* Acts on the resets and resumes in the kernel's log, those that came while no daemon ran too. */
#pragma once

#include "daemon/daemon.h"

/* After the stored state is read, and before the first look at the machine. */
int resets_open(struct server *server, struct error *error);

/* Once devices and leases are known, and before anything is granted. */
void resets_start(struct server *server);

void resets_close(struct server *server);
