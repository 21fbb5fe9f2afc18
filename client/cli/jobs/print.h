/* Detached jobs in words, as a table and as JSON. */
#pragma once

#include "client/cli/jobs/query.h"

const char *job_state_word(const Wire__Job *job);

/* "job 7 was interrupted: its time ran out", as a scratch string that is not yet safe. */
const char *job_describe_end(const Wire__Job *job);

void jobs_print_table(const struct job_list *list);
void jobs_print_json(const struct job_list *list);
