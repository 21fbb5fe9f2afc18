/* Marks the window's leases that the daemon's status shows as running, and adds those that the history lacks. */
#pragma once

#include "client/cli/history/window.h"

void running_take(struct window *window);
