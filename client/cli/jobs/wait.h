/* `gpuvalet wait` */
#pragma once

#include "client/cli/options/command.h"

extern const struct command wait_command;
