/* `gpuvalet env`: the variables that show a program only the user's reserved GPUs. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command env_command;
