#include "daemon/providers/jobs/start.h"

#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/store/protobuf.h"
#include "daemon/tasks/jobs/start_job.h"
#include "daemon/tasks/jobs/unit.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    SYSTEMD_PATIENCE_MS = 10 * 60 * 1000, /* it may be waiting for the network at boot, or shutting down */
    CLIENT_PATIENCE_MS = 60 * 1000,
    LATE_STARTS_MAX = 3,
    LATE_START_MEMORY_MS = 60 * 60 * 1000
};

static void on_started(void *owner, const struct task *task)
{
    struct job *job = owner;
    struct engine *engine = job->jobs->engine;
    struct lease *lease = job->lease;
    const struct start_job_result *result = task->result;

    job->busy = false;
    job->jobs->starting--;
    job_make_due(job);
    if (!lease || lease->client.pidref.pid || lease->model.state >= LEASE_ENDING)
        return;
    if (task->failure && (result->hopeless || engine->loop->now >= job->start_by)) {
        job_give_up(job, task->failure);
    } else if (task->failure) {
        job_set_reason(job, task->failure);
        timer_set_in(engine->loop, &job->timer, JOB_RETRY_MS, NULL, NULL);
    } else if (!result->process.pid) {
        policy_end(engine->policy, &lease->model, END_EXITED, "its process exited");
    } else {
        lease->client.pidref = result->process;
        lease_watch_client(lease);
        lease_save(lease);
    }
}

static void start(struct job *job)
{
    struct engine *engine = job->jobs->engine;
    struct task *task = task_new(engine, &start_job_task, on_started, job);

    if (!task)
        return;
    *(struct start_job_input *)task->input =
        (struct start_job_input){job->record->id, engine->state->config.kill_grace_ms};
    if (!job->start_by)
        job->start_by = engine->loop->now + SYSTEMD_PATIENCE_MS;
    job->busy = job->has_unit = true;
    job->jobs->starting++;
    task_start(task, SYSTEMD_PATIENCE_MS);
}

/* A late job keeps its devices idle, and its user can make it late. A start in between clears no count, or every third
 * job of a long queue could be a punctual one. */
static void count_late_start(const struct job *late)
{
    uint64_t now = late->jobs->engine->loop->now;
    struct job *job;

    TAILQ_FOREACH(job, &late->jobs->all, link) {
        if (job->record->uid != late->record->uid || !job->lease || job->lease->model.state != LEASE_WAITING)
            continue;
        job->late_starts = now - job->late_start_at < LATE_START_MEMORY_MS ? job->late_starts + 1 : 1;
        job->late_start_at = now;
        if (job->late_starts >= LATE_STARTS_MAX)
            job_give_up(
                job, "3 of its user's jobs did not start in time; see why with `gpuvalet jobs`, and submit it again");
    }
}

static void on_client_late(void *context)
{
    struct job *job = context;

    if (!job->lease || !job->lease->work.awaits_job)
        return;
    count_late_start(job);
    job_give_up(job, "its process did not start within 1min; its directory or its log may be on a server that is down");
}

static void note_start(struct job *job)
{
    const struct lease *lease = job->lease;
    Stored__Job *record = job->record;

    WIRE_SET(record, started_at, lease->began_at);
    WIRE_SET(record, lease, lease->model.id);
    if (!record->gpus)
        record->gpus = (char **)calloc(device_set_count(&lease->model.devices) + 1, sizeof(char *));
    FOR_EACH_DEVICE(slot, &lease->model.devices)
        if (record->gpus && (record->gpus[record->n_gpus] = strdup(lease->engine->policy->devices[slot].facts.id)))
            record->n_gpus++;
    job_set_reason(job, NULL);
    timer_stop(&job->timer);
    job->jobs->generation++;
    job_changed(job);
}

void job_advance(struct job *job)
{
    const struct lease *lease = job->lease;

    if (lease->model.was_active && !job->record->has_started_at && !job->record->n_gpus)
        note_start(job);
    if (job_awaits_mark(job)) {
        if (!job->busy && !job->unsaved)
            job_changed(job);
        return;
    }
    if (!lease->work.awaits_job || job->busy || timer_is_set(&job->timer))
        return;
    if (lease->client.pidref.pid)
        timer_set_in(lease->engine->loop, &job->timer, CLIENT_PATIENCE_MS, on_client_late, job);
    else if (job->jobs->starting < JOB_TASKS_MAX)
        start(job);
}

void job_put_back(struct lease *lease)
{
    lease->job_put_back = true;
    timer_stop(&lease->job->timer);
    job_changed(lease->job);
}

struct job *job_starting_in(const struct jobs *jobs, pid_t pid)
{
    char path[PATH_MAX];
    struct process process = {0};

    if (TAILQ_EMPTY(&jobs->all) || thread_cgroup_path(pid, path, sizeof(path)) < 0)
        return NULL;
    process_parse_cgroup(path, &process);
    if (strncmp(process.unit, JOB_UNIT_PREFIX, strlen(JOB_UNIT_PREFIX)) != 0)
        return NULL;

    struct job *job = job_find(jobs, strtoull(process.unit + strlen(JOB_UNIT_PREFIX), NULL, 10));
    return job && !job->record->has_started_at ? job : NULL;
}

bool job_take_client(struct job *job, uid_t uid, pid_t pid, int pidfd)
{
    struct lease *lease = job->lease;

    if (!lease || lease->model.state >= LEASE_ACTIVE || uid != job->record->uid ||
        (lease->client.pidref.pid && lease->client.pidref.pid != pid))
        return false;
    job->has_unit = true;
    return lease_watch_caller(job->jobs->engine, lease, pid, pidfd);
}
