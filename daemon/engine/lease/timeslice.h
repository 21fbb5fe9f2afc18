/* The daemon's end of the two named pipes to a worker whose time it slices. The policy decides who runs; this passes on
 * its commands, and feeds back what the worker reports. */
#pragma once

#include "daemon/state/lease.h"

/* Gives the worker's ends, which the caller closes also after a failure. */
int timeslice_make_pipes(struct lease *lease, int *commands, int *reports);

/* Opens the pipes that an earlier daemon made. */
void timeslice_resume(struct lease *lease);

void timeslice_send_command(struct lease *lease);
void timeslice_remove_pipes(const struct lease *lease);
