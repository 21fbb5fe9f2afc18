#pragma once

#include "common/base/error.h"

/* Runs udevadm with these words, the first being its name and the last NULL, and kills it at the deadline. */
int udevadm_run(const char *const *words, int timeout_ms, struct error *error);
