#include "daemon/providers/jobs/queue.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/name_service.h"
#include "daemon/providers/jobs/finish.h"
#include "daemon/state/device_names.h"
#include "daemon/store/protobuf.h"
#include "proto/arena.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    BYTES_PER_USER = 256 << 20,
    DECODER_BYTES = 64 * FRAME_REQUEST_MAX,
    FIRST_REQUEUE_MS = 250,
    LAST_REQUEUE_MS = 10000
};

struct job *job_submitted_with(const struct jobs *jobs, uid_t uid, const ProtobufCBinaryData *token)
{
    struct job *job;

    TAILQ_FOREACH_REVERSE(job, &jobs->all, job_list, link)
    if (job->record->uid == uid && job_is_listed(job) && job->record->token.len == token->len &&
        memcmp(job->record->token.data, token->data, token->len) == 0)
        return job;
    return NULL;
}

bool jobs_have_room(const struct jobs *jobs, const struct user *user, size_t size, struct refusal *refusal)
{
    const struct job *job;
    uint64_t bytes = size;
    unsigned count = 0;

    TAILQ_FOREACH(job, &jobs->all, link)
        if (job->record->uid == user->uid && !job->settled) {
            count++;
            bytes += job->record->size;
        }
    refusal->kind = REFUSED_BUSY;
    if (!jobs->engine->state->config.jobs_per_user)
        *refusal = (struct refusal){REFUSED_DENIED, "this host takes no detached jobs (MaxJobs=0): leave out --detach"};
    else if (count >= jobs->engine->state->config.jobs_per_user)
        TEXT_FORMAT(refusal->text, "%s already has %u unfinished jobs (MaxJobs=): let some end, or cancel some",
                    user->name, count);
    else if (bytes > BYTES_PER_USER)
        TEXT_FORMAT(
            refusal->text,
            "the commands and environments of %s's unfinished jobs may take %s at most: let some end, or cancel "
            "some",
            user->name, size_format(BYTES_PER_USER).text);
    else
        return true;
    return false;
}

struct job *job_plan(struct jobs *jobs, const struct credentials *who, const Wire__Submit *submit,
                     struct submit_job_input *input)
{
    Stored__Job record = STORED__JOB__INIT;
    uint8_t acquire[2 * FRAME_REQUEST_MAX];
    gid_t groups[JOB_GROUPS_MAX];

    assert(who->group_count <= JOB_GROUPS_MAX && wire__acquire__get_packed_size(submit->acquire) <= sizeof(acquire));
    record.id = input->id = jobs->next_id++;
    TEXT_FORMAT(input->log, "%s/%" PRIu64 ".log", submit->log_directory, record.id);
    config_copy_groups(&jobs->engine->state->config, who, groups);
    record.uid = who->uid;
    record.n_groups = MIN(who->group_count, GROUPS_KEPT);
    record.groups = groups;
    record.token = submit->token;
    record.acquire = (ProtobufCBinaryData){wire__acquire__pack(submit->acquire, acquire), acquire};
    record.command = submit->command;
    record.directory = submit->directory;
    record.log = input->log;
    record.size = input->command_size;
    record.submitted_at = wall_time(jobs->engine->loop->now);
    input->record_size = stored__job__pack(&record, input->record);
    return job_new(jobs, stored__job__unpack(NULL, input->record_size, input->record));
}

static bool fill_request(const struct job *job, const Wire__Acquire *acquire, struct lease *lease,
                         struct refusal *refusal)
{
    const struct state *state = job->jobs->engine->state;
    struct request *request = &lease->model.request;
    uint64_t now = wall_time(state->policy.now);
    uint64_t waited = now > job->record->submitted_at ? now - job->record->submitted_at : 0;
    struct error error;

    lease->job_id = job->record->id;
    if (!lease_set_command(lease, job->record->command))
        return false;
    lease_set_limits(state, lease);
    request->count = acquire->has_count && acquire->count ? acquire->count : 1;
    request->min_vram_bytes = acquire->min_vram_bytes;
    request->shared_memory = acquire->shared_memory;
    request->shared = acquire->shared;
    request->power_level = (int)MIN((unsigned)acquire->power, POWER_PEAK);
    request->duration = acquire->has_duration_ms ? acquire->duration_ms : request->max_duration;
    if (acquire->has_wait_ms)
        lease_set_wait(state, lease, acquire->wait_ms - MIN(waited, acquire->wait_ms));
    if (gfx_target_parse(acquire->target, request->target, &error) < 0 ||
        device_names_resolve(state, acquire->gpus, acquire->n_gpus, &request->named, &error) < 0) {
        TEXT_FORMAT(refusal->text, "%s", error.text);
        return false;
    }
    if (request->duration <= request->max_duration)
        return true;
    refusal->kind = REFUSED_DENIED;
    TEXT_FORMAT(refusal->text, "%s may lease for %s at most (MaxDuration=), and asked for %s", request->tenant.name,
                duration_format(request->max_duration).text, duration_format(request->duration).text);
    return false;
}

/* For a job that was accepted earlier. The policy would log a refusal at each attempt. */
static bool has_prospects(const struct lease *lease, struct refusal *refusal)
{
    return request_outlook(&lease->engine->state->policy, &lease->model.request, refusal) == OUTLOOK_GOOD;
}

/* `may_change` says that a refusal may not be the last word. */
static bool ask(struct job *job, const Wire__Acquire *acquire, struct refusal *refusal, bool *may_change)
{
    struct engine *engine = job->jobs->engine;
    const Stored__Job *record = job->record;
    const struct credentials who = {.uid = record->uid, .group_count = record->n_groups, .groups = record->groups};
    struct lease *lease = lease_new(engine->state, LEASE_JOB, &who, acquire->note);

    *may_change = true;
    if (!lease)
        return false;
    lease->engine = engine;
    name_service_ask_about(engine, lease->user);

    bool fit =
        fill_request(job, acquire, lease, refusal) && (job->step == JOB_ARRIVING || has_prospects(lease, refusal));
    bool unsure = lease->model.request.limits_unsure;
    bool out_of_time = lease->model.request.impatient;
    if (!fit)
        lease_free(engine->state, lease);
    if (!fit || !lease_submit(engine, lease, refusal)) {
        *may_change = !out_of_time && (refusal->kind != REFUSED_DENIED || unsure);
        return false;
    }
    lease->job = job;
    job->lease = lease;
    job->step = JOB_LEASED;
    job_set_reason(job, NULL);
    return true;
}

static bool queue(struct job *job, struct refusal *refusal, bool *may_change)
{
    struct arena arena = ARENA(DECODER_BYTES);
    const Wire__Acquire *acquire =
        arena_unpack(&arena, &wire__acquire__descriptor, job->record->acquire.data, job->record->acquire.len);

    *refusal = (struct refusal){REFUSED_UNAVAILABLE, "the job's request is damaged, or the daemon is out of memory"};
    *may_change = false;

    bool queued = acquire && ask(job, acquire, refusal, may_change);
    arena_free(&arena);
    return queued;
}

bool job_queue(struct job *job, struct refusal *refusal)
{
    bool may_change;

    return queue(job, refusal, &may_change);
}

static void on_requeue(void *jobs)
{
    jobs_requeue(jobs);
}

void jobs_requeue(struct jobs *jobs)
{
    struct job *job;
    bool any_left = false;

    TAILQ_FOREACH(job, &jobs->all, link) {
        struct refusal refusal;
        bool may_change;

        if (job->step != JOB_UNQUEUED || queue(job, &refusal, &may_change))
            continue;
        if (may_change)
            job_set_reason(job, refusal.text);
        else
            job_refuse(job, &refusal);
        any_left |= may_change;
    }
    jobs->requeue_ms = MIN(MAX(2 * jobs->requeue_ms, FIRST_REQUEUE_MS), LAST_REQUEUE_MS);
    if (any_left)
        timer_set_in(jobs->engine->loop, &jobs->requeue, jobs->requeue_ms, on_requeue, jobs);
}

unsigned jobs_count_leases(const struct jobs *jobs, uid_t uid)
{
    const struct job *job;
    unsigned count = 0;

    TAILQ_FOREACH(job, &jobs->all, link)
        count += job->lease && job->record->uid == uid;
    return count;
}
