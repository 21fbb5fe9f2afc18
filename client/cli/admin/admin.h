/* The admin's commands that are one request each. The daemon decides who may use them, and words the answer. */
#pragma once

#include "client/cli/options/command.h"

extern const struct command clean_command;
extern const struct command drain_command;
extern const struct command resume_command;
extern const struct command revoke_command;
extern const struct command promote_command;
extern const struct command isolation_command;
extern const struct command reload_command;
