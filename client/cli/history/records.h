/* Joins each record of the history to its lease in the window. */
#pragma once

#include "client/cli/history/window.h"

/* Fails only on a last record that says that the daemon could not read the history. */
int records_take(struct window *window, const struct record *record);
