/* `gpuvalet logs` */
#pragma once

#include "client/cli/options/command.h"

extern const struct command logs_command;
