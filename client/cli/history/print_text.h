/* The text of `gpuvalet history`: each lease as it comes, and then the totals. */
#pragma once

#include "client/cli/history/selection.h"

void past_print_lease(const struct selection *selection, const struct past_lease *lease, const char *user);
void past_print_rest(const struct selection *selection, const struct past *past);
