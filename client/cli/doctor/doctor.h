/* `gpuvalet doctor`: runs every check, and prints the findings. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command doctor_command;
