/* `gpuvalet metrics`: the daemon's states and counters for Prometheus. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command metrics_command;
