/* The detached jobs as a whole, which are `engine->jobs`. job.h describes a job's life. */
#pragma once

#include "daemon/providers/jobs/job.h"

/* After the leases are restored, and before the first action. `jobs` starts zeroed, and may be closed without this. */
void jobs_open(struct jobs *jobs, struct engine *engine);

/* After the tasks are abandoned. The jobs go on. */
void jobs_close(struct jobs *jobs);

/* After each event's actions: starts the tasks that have become due. It tells the policy nothing. */
void jobs_advance(struct jobs *jobs);
