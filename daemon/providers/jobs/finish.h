/* The end of a detached job, and the storing of its record. Each user's finished jobs are kept up to MaxJobs=. */
#pragma once

#include "daemon/providers/jobs/job.h"

/* The lease is about to be freed. */
void job_lose_lease(struct lease *lease);

/* For a job with no lease whose request is refused for good. */
void job_refuse(struct job *job, const struct refusal *refusal);

/* Does nothing to a job that has finished. */
void job_cancel(struct job *job);

/* Forgets the job, and removes its files. */
void job_discard(struct job *job);

/* Starts the tasks that are due, as far as there is room. */
void jobs_start_due_tasks(struct jobs *jobs);
