/* The start of a detached job. Its lease's admission waits until the job's own `gpuvalet run` asks for a lease, and is
 * given that one. From there on the job is like any that was started by hand. */
#pragma once

#include "daemon/providers/jobs/job.h"

/* After each event, for each job whose lease has devices. */
void job_advance(struct job *job);

/* The job whose unit that process is in, unless that job's command has begun; or NULL. */
struct job *job_starting_in(const struct jobs *jobs, pid_t pid);

/* Makes that process the client of the job's lease. False if the job is not to run after all. */
bool job_take_client(struct job *job, uid_t uid, pid_t pid, int pidfd);

/* The admission has sent the lease back to the waitlist. The job's process waits on, and its file is marked as waiting
 * until the next admission, so that the job outlasts a reboot. */
void job_put_back(struct lease *lease);
