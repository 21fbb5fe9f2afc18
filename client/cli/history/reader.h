/* Joins the history's records into leases as they stream by, and passes each to a visitor. Memory stays bounded however
 * long the history is. */
#pragma once

#include "client/cli/history/past.h"

/* Asks the daemon, and takes its answer for past_read. `reply` is the caller's to free. */
int past_ask(struct past *past, Wire__HistoryQuery *query, struct reply *reply);
int past_read(struct past *past, int fd, const struct past_visitor *visitor);

const char *past_state_word(enum past_state state);
