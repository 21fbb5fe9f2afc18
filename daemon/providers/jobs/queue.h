/* Takes detached jobs in, and asks for their leases. A job is stored before its lease is asked for. */
#pragma once

#include "daemon/providers/jobs/job.h"
#include "daemon/tasks/jobs/submit_job.h"

/* The user's job with that token, which an earlier daemon stored without answering; or NULL. */
struct job *job_submitted_with(const struct jobs *jobs, uid_t uid, const ProtobufCBinaryData *token);

/* Whether the user may have another job, whose command and environment have that size. */
bool jobs_have_room(const struct jobs *jobs, const struct user *user, size_t size, struct refusal *refusal);

/* Makes the job, and fills in the input's id, log and record. The caller runs the task, and then queues or discards the
 * job. NULL when out of memory. */
struct job *job_plan(struct jobs *jobs, const struct credentials *who, const Wire__Submit *submit,
                     struct submit_job_input *input);

/* Asks for the job's lease. */
bool job_queue(struct job *job, struct refusal *refusal);

/* Asks for a lease for each waiting job that has none. After a reboot a GPU may be missing for a while, or drained, so
 * a job that cannot be served now goes on waiting. */
void jobs_requeue(struct jobs *jobs);

/* How many of the user's leases are detached jobs'. MaxJobs= limits those, and MaxRequests= the others. */
unsigned jobs_count_leases(const struct jobs *jobs, uid_t uid);
