/* `gpuvalet jobs` */
#pragma once

#include "client/cli/options/command.h"

extern const struct command jobs_command;
