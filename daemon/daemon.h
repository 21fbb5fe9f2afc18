/* The running daemon: one of each object, built in order, and served until a signal or a failure. */
#pragma once

#include "daemon/config/options.h"

/* Returns the exit status. Leases, the gate, workers and power keepers all stay for the next daemon. */
int daemon_run(const struct options *options);
