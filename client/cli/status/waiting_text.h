/* The waiting requests in `gpuvalet status`: the host's line, and then the jobs that wait inside reservations. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#include <stdbool.h>

/* Without `all`, a long line is cut short, and the rest is counted for each user. */
void print_waiting(const Wire__Status *status, bool all);

/* "held for bob, who wants 2 GPUs (lease 5)", or NULL for a device that is held for nobody. */
const char *describe_hold(const Wire__Status *status, const Wire__Unit *device);
