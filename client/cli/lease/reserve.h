/* `gpuvalet reserve`, `extend` and `release`: leases for all of a user's processes. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command reserve_command;
extern const struct command extend_command;
extern const struct command release_command;
