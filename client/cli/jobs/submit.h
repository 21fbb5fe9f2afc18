/* `gpuvalet run --detach`: hands a job to the daemon, with this process's directory and environment. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

/* Once the job has its lease, it runs as `gpuvalet run RUN_OPTIONS -- COMMAND`. Both lists end with NULL. This prints
 * the job's id, and returns the exit status. */
int job_submit(const Wire__Acquire *acquire, const char *const *run_options, char *const *command);
