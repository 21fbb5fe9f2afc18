/* Asks the daemon about detached jobs. Each function adds the jobs of the answer to a list, and leaves a failure for
 * client_error(). */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#include <stdbool.h>

#define AUTO_JOB_LIST __attribute__((cleanup(job_list_free)))

/* Starts zeroed. */
struct job_list {
    Wire__Job **jobs;
    size_t count;
};

void job_list_free(struct job_list *list);

/* Reads the operands from argv[optind] on, and exits for one that is no job's id. Free the result. */
uint64_t *job_ids_read(int argc, char **argv, size_t *count);

/* All that the caller may see, by id. */
int jobs_fetch_all(struct job_list *list);

/* These outlast a restart of the daemon, except with UNTIL_NOW. The second returns once the jobs have ended. */
int jobs_fetch(const uint64_t *ids, size_t count, Wire__JobsQuery__Until until, struct job_list *list);
int jobs_cancel(const uint64_t *ids, size_t count, struct job_list *list);

bool job_has_finished(const Wire__Job *job);
