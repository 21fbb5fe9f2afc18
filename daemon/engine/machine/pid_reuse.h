/* Before Linux 6.9 the event loop cannot tell a stored process from a later one with its pid. So a new daemon watches
 * whatever has the pid, and this then finds the watches whose process has in fact gone. */
#pragma once

#include "daemon/engine/core/engine.h"

void pid_reuse_check(struct engine *engine);
