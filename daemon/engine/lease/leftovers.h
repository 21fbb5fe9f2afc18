/* Tells a job's user about the processes that its command left running, which the hand-over is about to end. */
#pragma once

#include "daemon/state/lease.h"

/* For a lease that has just ended. It says nothing unless that is a job whose command has exited. */
void leftovers_announce(struct lease *lease);
