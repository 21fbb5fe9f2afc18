/* `gpuvalet receipt`: what was done to a lease's GPUs, from the daemon or, for an ended lease, from the history. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command receipt_command;
