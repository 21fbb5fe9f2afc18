/* `gpuvalet run`: takes a lease and then becomes the command, so that the job keeps its pid, signals and exit status.
 */
#pragma once

#include "client/cli/options/command.h"

extern const struct command run_command;
