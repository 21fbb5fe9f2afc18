/* A deadline is a time on CLOCK_MONOTONIC, in milliseconds. Waits that share one deadline cannot add up to more than
 * the timeout. */
#pragma once

#include <stdint.h>

#define DEADLINE_NOW 0
#define DEADLINE_NEVER UINT64_MAX

uint64_t deadline_after(uint64_t milliseconds);

/* What is left, as poll's timeout: -1 for DEADLINE_NEVER, 0 once it has passed. */
int deadline_left(uint64_t deadline);
