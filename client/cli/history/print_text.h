/* `gpuvalet history` prints each lease as it comes, and then the rest. */
#pragma once

#include "client/cli/history/selection.h"

/* history_print.c */
void past_print_lease(const struct selection *selection, const struct past_lease *lease, const char *user);
void past_print_rest(const struct selection *selection, const struct past *past);
const char *past_state_word(enum past_state state);

/* history_json.c */
void past_report_lease(const struct selection *selection, const struct past_lease *lease, const char *user);
void past_report_rest(const struct selection *selection, const struct past *past);
