/* `gpuvalet history`: past leases and GPU-hours. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command history_command;
