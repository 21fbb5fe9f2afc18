#include "daemon/providers/jobs/job.h"

#include <stdlib.h>
#include <string.h>

struct job *job_new(struct jobs *jobs, Stored__Job *record)
{
    struct job *job = record ? calloc(1, sizeof(*job)) : NULL;

    if (!job) {
        stored__job__free_unpacked(record, NULL);
        return NULL;
    }
    job->jobs = jobs;
    job->record = record;
    TAILQ_INSERT_TAIL(&jobs->all, job, link);
    LIST_INSERT_HEAD(&jobs->buckets[record->id % JOB_BUCKETS], job, bucket_link);
    return job;
}

void job_free(struct job *job)
{
    if (job->lease)
        job->lease->job = NULL;
    if (job->due)
        TAILQ_REMOVE(&job->jobs->due, job, due_link);
    TAILQ_REMOVE(&job->jobs->all, job, link);
    LIST_REMOVE(job, bucket_link);
    timer_stop(&job->timer);
    pid_watch_stop(&job->process);
    stored__job__free_unpacked(job->record, NULL);
    free(job);
}

struct job *job_find(const struct jobs *jobs, uint64_t id)
{
    struct job *job;

    LIST_FOREACH(job, &jobs->buckets[id % JOB_BUCKETS], bucket_link)
        if (job->record->id == id)
            return job;
    return NULL;
}

bool job_is_listed(const struct job *job)
{
    return job->step != JOB_ARRIVING && job->step != JOB_DISCARDED;
}

Wire__Job__State job_state(const struct job *job)
{
    if (job->settled)
        return (Wire__Job__State)job->record->outcome;
    return job->record->has_started_at ? WIRE__JOB__STATE__RUNNING : WIRE__JOB__STATE__WAITING;
}

void job_set_reason(struct job *job, const char *reason)
{
    char *copy = reason ? strdup(reason) : NULL;

    free(job->record->reason);
    job->record->reason = copy;
}

void job_give_up(struct job *job, const char *reason)
{
    job->lease->model.ending.kind = REFUSED_UNAVAILABLE;
    policy_end(job->jobs->engine->policy, &job->lease->model, END_REFUSED, reason);
}

bool job_awaits_mark(const struct job *job)
{
    const struct lease *lease = job->lease;

    /* Until the process has connected, it may be a launcher that has yet to rename the file itself. */
    return lease && lease->job_put_back && lease->model.state == LEASE_ADMITTING && !LIST_EMPTY(&lease->followers);
}

void job_make_due(struct job *job)
{
    if (job->due)
        return;
    job->due = true;
    /* Or a job's end would wait behind a thousand that have been cancelled. */
    if (job->has_unit)
        TAILQ_INSERT_HEAD(&job->jobs->due, job, due_link);
    else
        TAILQ_INSERT_TAIL(&job->jobs->due, job, due_link);
}

void job_changed(struct job *job)
{
    job->unsaved = true;
    job_make_due(job);
}
