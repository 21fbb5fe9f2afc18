/* The JSON of `gpuvalet history`, written as it comes, with a line for each lease. report.h would first build all of it
 * in memory, and there can be a million leases. */
#pragma once

#include "client/cli/history/selection.h"

void past_report_lease(const struct selection *selection, const struct past_lease *lease, const char *user);
void past_report_rest(const struct selection *selection, const struct past *past);
