/* Passes notices to the admin's NotifyCommand=, which reaches users who are at no terminal. Each user has an allowance,
 * so that nobody can flood a mailbox or use up another user's notices. */
#pragma once

#include "daemon/engine/core/engine.h"

/* `event` is the word that the command gets in GPUVALET_EVENT. */
void notify_command_run(const struct lease *lease, const char *event, const char *text);

void notify_command_close(struct engine *engine);
