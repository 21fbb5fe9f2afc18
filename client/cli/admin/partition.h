/* `gpuvalet partition`: shows or switches a GPU's partition modes. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command partition_command;
