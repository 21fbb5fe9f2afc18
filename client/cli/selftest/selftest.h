/* `gpuvalet selftest`: runs the steps in order on one GPU, and reports each. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command selftest_command;
