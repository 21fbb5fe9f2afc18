/* `gpuvalet status`: who has which GPU, once or at each change. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command status_command;
