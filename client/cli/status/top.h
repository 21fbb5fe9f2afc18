/* `gpuvalet top`: the status and a timeline of leases, live on the whole terminal. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command top_command;
