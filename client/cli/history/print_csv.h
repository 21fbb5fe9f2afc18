/* The history as CSV (RFC 4180): a header, and a row for each lease. Text cannot act on a spreadsheet or a terminal. */
#pragma once

#include "client/cli/history/selection.h"

void past_csv_lease(const struct selection *selection, const struct past_lease *lease, const char *user);
void past_csv_rest(const struct selection *selection, const struct past *past);
