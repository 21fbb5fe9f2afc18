#include "daemon/providers/jobs/jobs.h"

#include "daemon/loop/log.h"
#include "daemon/providers/jobs/finish.h"
#include "daemon/providers/jobs/load.h"
#include "daemon/providers/jobs/queue.h"
#include "daemon/providers/jobs/start.h"

#include <string.h>

void jobs_open(struct jobs *jobs, struct engine *engine)
{
    jobs->engine = engine;
    jobs->next_id = 1;
    TAILQ_INIT(&jobs->all);
    TAILQ_INIT(&jobs->due);
    engine->jobs = jobs;
    engine->lose_jobs_lease = job_lose_lease;
    engine->put_job_back = job_put_back;

    int r = jobs_load(jobs);
    if (r < 0) {
        /* A new job could get the id of one that is there. */
        jobs->unreadable = true;
        log_message(LOG_ERR, "cannot read the detached jobs in %s: %s. None is accepted until the daemon restarts",
                    engine->host.options.history_directory, strerror(-r));
    }
    jobs_requeue(jobs);
}

void jobs_close(struct jobs *jobs)
{
    for (struct job *job = TAILQ_FIRST(&jobs->all), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        job_free(job);
    }
    timer_stop(&jobs->requeue);
}

void jobs_advance(struct jobs *jobs)
{
    const struct policy_lease *model;

    TAILQ_FOREACH(model, &jobs->engine->policy->granted, link)
        if (lease_of(model)->job)
            job_advance(lease_of(model)->job);
    jobs_start_due_tasks(jobs);
}
