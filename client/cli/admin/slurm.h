/* `gpuvalet slurm`: reads slurmd's environment, runs a hook, and drains the node if that fails. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command slurm_command;
