/* Brings up to date what no event announces, when somebody asks for a fresh status. One scan runs at a time. */
#pragma once

#include "daemon/engine/core/engine.h"

int status_scan_open(struct engine *engine);
void status_scan_close(struct engine *engine);

void status_scan_start(struct engine *engine);

/* A scan that began after `sequence` has ended; or the present one is slow, as a wedged GPU must not hold status up. */
bool status_scan_is_over(const struct engine *engine, uint64_t sequence);
