/* `gpuvalet cancel` */
#pragma once

#include "client/cli/options/command.h"

extern const struct command cancel_command;
