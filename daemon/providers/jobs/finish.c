#include "daemon/providers/jobs/finish.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/store/protobuf.h"
#include "daemon/tasks/jobs/collect_job.h"
#include "daemon/tasks/jobs/save_job.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sysexits.h>

/* A lease's reason is stored with it, so the next daemon can tell a cancel from another release. */
#define CANCELLED "its job was cancelled"

enum {
    TASK_TIMEOUT_MS = 60000,
    FAILURE_PAUSE_MS = 10000,
    SIGNALLED = 128
};

/* --- The outcome --- */

static const char *launch_failure(const struct collect_job_result *unit)
{
    switch (unit->exit_status) {
    case LAUNCH_NO_ACCOUNT:
        return "its user's account has gone or expired";
    case LAUNCH_LOST_GROUP:
        return "its user has been taken out of a group since; log in again, and submit it again";
    case LAUNCH_NO_FILE:
    case LAUNCH_NO_LIMITS:
        return "its process could not be set up; an admin can see why with `journalctl -t gpuvalet-job`";
    case LAUNCH_NO_LOG:
        return "its log could not be created; check that folder, and your quota";
    case LAUNCH_NO_DIRECTORY:
        return "its directory has gone, or cannot be entered";
    default:
        return "its command could not be started; see its log";
    }
}

static void fail_unstarted(struct job *job, const struct collect_job_result *unit)
{
    bool refused = job->ending.cause == END_REFUSED;
    bool gave_up = !refused && unit->exited && !unit->signal && job->ending.cause <= END_RELEASED;
    uint32_t status = refused && job->ending.refusal == REFUSED_BUSY     ? EX_TEMPFAIL
                      : refused && job->ending.refusal == REFUSED_DENIED ? EX_NOPERM
                                                                         : EX_UNAVAILABLE;

    if (gave_up)
        job_set_reason(job, launch_failure(unit));
    if (gave_up && unit->exit_status > LAUNCH_NO_DIRECTORY) /* such as 127, for a command that has gone */
        status = (uint32_t)unit->exit_status;
    job->record->outcome = WIRE__JOB__STATE__FAILED;
    WIRE_SET(job->record, exit_status, status);
}

static void conclude(struct job *job, const struct collect_job_result *unit)
{
    Stored__Job *record = job->record;
    bool ran = job->ending.known ? job->ending.was_active : job->has_unit;

    record->has_outcome = true;
    WIRE_SET(record, ended_at, unit->exited ? unit->exited_at : wall_time(job->jobs->engine->loop->now));
    if (ran && unit->exited)
        WIRE_SET(record, exit_status, (uint32_t)(unit->signal ? SIGNALLED + unit->signal : unit->exit_status));
    if (ran && unit->exited && unit->signal)
        WIRE_SET(record, signal, (uint32_t)unit->signal);

    if (job->cancelled) {
        record->outcome = WIRE__JOB__STATE__CANCELLED;
        job_set_reason(job, NULL);
    } else if (!ran) {
        fail_unstarted(job, unit);
    } else if (job->ending.known && job->ending.cause != END_EXITED) {
        record->outcome = WIRE__JOB__STATE__INTERRUPTED;
    } else if (unit->exited) {
        record->outcome = record->exit_status ? WIRE__JOB__STATE__FAILED : WIRE__JOB__STATE__DONE;
        job_set_reason(job, NULL);
    } else {
        record->outcome = WIRE__JOB__STATE__INTERRUPTED;
        job_set_reason(job, job->ending.known ? "its systemd unit was stopped" : "the host went down while it ran");
    }
    job->step = JOB_FINISHED;
    job_changed(job);
}

static void begin_ending(struct job *job)
{
    job->step = JOB_ENDING;
    timer_stop(&job->timer);
    if (job->has_unit)
        job_make_due(job);
    else
        conclude(job, &(struct collect_job_result){0});
}

void job_lose_lease(struct lease *lease)
{
    const struct policy_lease *model = &lease->model;
    struct job *job = lease->job;

    job->lease = NULL;
    job->ending = (struct job_ending){true, model->was_active, model->cause, model->ending.kind};
    job->cancelled = model->cause == END_RELEASED && strcmp(model->ending.text, CANCELLED) == 0;
    job_set_reason(job, model->ending.text);
    begin_ending(job);
}

void job_refuse(struct job *job, const struct refusal *refusal)
{
    job->ending = (struct job_ending){true, false, END_REFUSED, refusal->kind};
    job_set_reason(job, refusal->text);
    begin_ending(job);
}

void job_cancel(struct job *job)
{
    if (job->step == JOB_LEASED) {
        policy_end(job->jobs->engine->policy, &job->lease->model, END_RELEASED, CANCELLED);
    } else if (job->step == JOB_UNQUEUED || (job->step == JOB_ENDING && !job->ending.known)) {
        job->cancelled = true;
        begin_ending(job);
    }
}

void job_discard(struct job *job)
{
    job->step = JOB_DISCARDED;
    job_changed(job);
}

/* The newest job always stays, as the next daemon counts on from the highest id that it finds. */
static void discard_oldest(const struct job *finished)
{
    const struct jobs *jobs = finished->jobs;
    struct job *oldest = NULL;
    struct job *job;
    bool newest = true;
    unsigned count = 0;

    TAILQ_FOREACH_REVERSE(job, &jobs->all, job_list, link)
    {
        if (job->record->uid != finished->record->uid || !job_is_listed(job))
            continue;
        count += job->settled;
        if (job->settled && !newest && job != finished &&
            (!oldest || job->record->ended_at <= oldest->record->ended_at))
            oldest = job;
        newest = false;
    }
    if (oldest && count > jobs->engine->state->config.jobs_per_user)
        job_discard(oldest);
}

/* --- The tasks --- */

static void on_due(void *job)
{
    job_make_due(job);
}

/* False after a failure, and then the work is tried again later. */
static bool end_task(struct job *job, const struct task *task)
{
    job->busy = false;
    job->jobs->finishing--;
    if (!task->failure)
        return true;
    log_message(LOG_WARNING, "job %" PRIu64 ": %s; trying again", job->record->id, task->failure);
    timer_set_in(job->jobs->engine->loop, &job->timer, FAILURE_PAUSE_MS, on_due, job);
    return false;
}

static void on_collected(void *owner, const struct task *task)
{
    struct job *job = owner;
    const struct collect_job_result *result = task->result;

    if (!end_task(job, task))
        return;
    if (!result->process.pid) {
        conclude(job, result);
    } else if (job->cancelled) {
        job_make_due(job);
    } else {
        job->process.pidref = result->process;
        pid_watch_start(job->jobs->engine->loop, &job->process, on_due, job);
    }
}

static void collect(struct job *job)
{
    struct engine *engine = job->jobs->engine;
    struct task *task = task_new(engine, &collect_job_task, on_collected, job);

    pid_watch_stop(&job->process);
    if (!task)
        return;

    struct collect_job_input *input = task->input;
    input->id = job->record->id;
    input->ends_it = job->cancelled || (job->ending.known && job->ending.cause != END_EXITED);
    input->grace_ms = engine->state->config.kill_grace_ms;
    task_start(task, time_after(input->grace_ms, TASK_TIMEOUT_MS));
}

static void on_saved(void *owner, const struct task *task)
{
    struct job *job = owner;
    const struct save_job_input *input = task->input;

    job->save_failed = !end_task(job, task);
    if (input->marks_started && job->lease && job->save_failed)
        job_give_up(job, task->failure);
    else if (input->marks_started && job->lease)
        job->lease->job_put_back = false;
    if (job->save_failed) {
        job->unsaved = true;
    } else if (!input->size) {
        job_free(job);
        return;
    } else {
        job->has_unit &= !input->finished;
        job_make_due(job);
    }
    if (input->finished && job->step == JOB_FINISHED && !job->settled) {
        job->settled = true;
        job->jobs->generation++;
        discard_oldest(job);
    }
}

static void save(struct job *job)
{
    struct task *task = task_new(job->jobs->engine, &save_job_task, on_saved, job);

    if (!task)
        return;

    struct save_job_input *input = task->input;
    input->id = job->record->id;
    input->finished = job->step >= JOB_FINISHED;
    input->has_unit = job->has_unit;
    input->marks_waiting = job->lease && job->lease->job_put_back && job->lease->model.state == LEASE_WAITING;
    input->marks_started = job_awaits_mark(job);
    assert(stored__job__get_packed_size(job->record) <= sizeof(input->record));
    if (job->step != JOB_DISCARDED)
        input->size = stored__job__pack(job->record, input->record);
    job->unsaved = false;
    task_start(task, TASK_TIMEOUT_MS);
}

void jobs_start_due_tasks(struct jobs *jobs)
{
    for (struct job *job; jobs->finishing < JOB_TASKS_MAX && (job = TAILQ_FIRST(&jobs->due));) {
        TAILQ_REMOVE(&jobs->due, job, due_link);
        job->due = false;
        /* The end of its task makes a busy job due again. */
        if (job->busy || (job->step != JOB_ENDING && !job->unsaved))
            continue;
        job->busy = true;
        jobs->finishing++;
        if (job->step == JOB_ENDING)
            collect(job);
        else
            save(job);
    }
}
