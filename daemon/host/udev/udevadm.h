/* Runs udevadm and waits for it, up to a deadline. A failure's text quotes udevadm's first line of errors. */
#pragma once

#include "common/base/error.h"

/* `argv` starts with "udevadm" and ends with NULL. */
int udevadm_run(const char *const *argv, int timeout_ms, struct error *error);
