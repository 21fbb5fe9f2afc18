/* What an admin should know of this host, for the journal at the start and for status. */
#pragma once

#include "daemon/state/state.h"

/* Calls `say` once for each warning. */
void warnings_list(const struct state *state, void (*say)(const char *text, void *context), void *context);
