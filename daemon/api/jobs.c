#include "daemon/api/jobs.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/api/acquire.h"
#include "daemon/providers/jobs/finish.h"
#include "daemon/providers/jobs/queue.h"
#include "daemon/report/describe.h"
#include "daemon/store/protobuf.h"
#include "proto/arena.h"

#include <inttypes.h>
#include <string.h>
#include <sysexits.h>

enum {
    UPLOAD_BYTES_PER_USER = 64 << 20,
    DECODER_BYTES = 64 * FRAME_REQUEST_MAX,
    SUBMIT_TIMEOUT_MS = 20000,
    JOBS_PER_REPLY = 500
};

static struct jobs *jobs_of(const struct client *client)
{
    return client->api->engine->jobs;
}

/* A container's uid says little of who it is. */
static bool is_on_the_host(struct client *client)
{
    if (!client->who->contained && !client->who->owner)
        return true;
    client_refuse(client, WIRE__ERROR__CODE__DENIED,
                  "detached jobs are not for use from a container, which a job would escape: do this on the host");
    return false;
}

/* --- Describing --- */

static Wire__Job *describe_job(struct arena *arena, const struct job *job)
{
    const Stored__Job *record = job->record;
    const struct policy_lease *lease = job->lease ? &job->lease->model : NULL;
    Wire__Job *message = arena_new_message(arena, &wire__job__descriptor);

    if (!message)
        return NULL;
    message->id = record->id;
    message->uid = record->uid;
    message->state = job_state(job);
    message->command = record->command;
    message->directory = record->directory;
    message->log = record->log;
    message->submitted_at = record->submitted_at;
    message->has_started_at = record->has_started_at;
    message->started_at = record->started_at;
    message->n_gpus = record->n_gpus;
    message->gpus = record->gpus;
    message->reason = job->settled || job->step < JOB_ENDING ? record->reason : NULL;
    if (lease || record->has_lease)
        WIRE_SET(message, lease, lease ? lease->id : record->lease);
    if (lease && lease->state == LEASE_WAITING && lease->position)
        WIRE_SET(message, place, lease->position);
    if (lease && lease->state == LEASE_WAITING && lease->stalled)
        message->reason = (char *)lease->ending.text;
    if (job->settled) {
        WIRE_SET(message, ended_at, record->ended_at);
        message->has_exit_status = record->has_exit_status;
        message->exit_status = record->exit_status;
        message->has_signal = record->has_signal;
        message->signal = record->signal;
    }
    return message;
}

static void reply_with(struct client *client, const struct job *const *jobs, size_t count)
{
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Reply reply = WIRE__REPLY__INIT;
    Wire__Job *messages[JOBS_PER_REPLY];

    for (size_t i = 0; i < count; i++)
        messages[i] = describe_job(&arena, jobs[i]);
    reply.n_jobs = count;
    reply.jobs = messages;
    if (arena.exhausted)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    else
        client_reply(client, &reply, NULL);
    arena_free(&arena);
}

/* --- Submitting --- */

static size_t uploaded_by_user(const struct client *asker)
{
    const struct client *client;
    size_t bytes = 0;

    LIST_FOREACH(client, &asker->api->clients, link)
        bytes += client->user == asker->user ? client->upload_size : 0;
    return bytes;
}

void on_upload(struct client *client, const Wire__Request *request)
{
    const ProtobufCBinaryData *piece = &request->upload->piece;
    Wire__Reply reply = WIRE__REPLY__INIT;

    if (!is_on_the_host(client))
        return;
    if (client->upload_size + piece->len > WIRE_JOB_COMMAND_MAX) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "a job's command and environment may take %s at most",
                      size_format(WIRE_JOB_COMMAND_MAX).text);
        return;
    }

    uint8_t *upload = uploaded_by_user(client) > UPLOAD_BYTES_PER_USER
                          ? NULL
                          : realloc(client->upload, client->upload_size + piece->len + 1);
    if (!upload) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "%s is submitting too many jobs at once: try again",
                      client->user->name);
        return;
    }
    if (piece->len)
        memcpy(upload + client->upload_size, piece->data, piece->len);
    client->upload = upload;
    client->upload_size += piece->len;
    client_reply(client, &reply, NULL);
}

static void drop_upload(struct client *client)
{
    free(client->upload);
    client->upload = NULL;
    client->upload_size = 0;
}

struct pending_submit {
    size_t size;
    uint8_t bytes[2 * FRAME_REQUEST_MAX];
    uint64_t refused_id; /* of the job, once the rest says why it is refused */
    Wire__Error__Code code;
    struct error reason;
};

static void hold_refusal(struct client *client, const struct job *job, Wire__Error__Code code, const char *reason)
{
    struct pending_submit *pending = client->request.data;

    pending->refused_id = job->record->id;
    pending->code = code;
    TEXT_FORMAT(pending->reason.text, "%s", reason);
}

/* The next daemon would run a refused job whose files were still there. */
static void refuse_once_discarded(struct client *client)
{
    const struct pending_submit *pending = client->request.data;
    const struct job *job = job_find(jobs_of(client), pending->refused_id);

    if (!job || job->save_failed)
        client_refuse(client, pending->code, "%s", pending->reason.text);
}

static void on_stored(void *owner, const struct task *task)
{
    const struct api *api = owner;
    const struct submit_job_input *input = task->input;
    const struct submit_job_result *result = task->result;
    struct client *client = client_awaiting(api, task->tag);
    struct job *job = job_find(api->engine->jobs, input->id);
    struct refusal refusal;

    if (!job)
        return;
    /* A client that has gone was interrupted, and never learnt the id. */
    if (client && task->failure)
        hold_refusal(client, job, result->denied ? WIRE__ERROR__CODE__DENIED : WIRE__ERROR__CODE__UNAVAILABLE,
                     task->failure);
    else if (client && !job_queue(job, &refusal))
        hold_refusal(client, job, describe_refusal(refusal.kind), refusal.text);
    else if (client)
        reply_with(client, (const struct job *[]){job}, 1);
    if (job->step == JOB_ARRIVING)
        job_discard(job);
}

static void store(struct client *client, const Wire__Submit *submit)
{
    const struct credentials *who = client->who;
    struct refusal refusal;
    struct pidref submitter;

    if (!jobs_have_room(jobs_of(client), client->user, client->upload_size, &refusal)) {
        client_pass_refusal(client, &refusal);
        return;
    }
    if (pidref_make(client->caller->pid, client->caller->pidfd, &submitter) < 0) {
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "the process that opened this connection has exited: connect again");
        return;
    }

    struct task *task = client_new_task(client, &submit_job_task, on_stored);
    if (!task)
        return;

    struct submit_job_input *input = task->input;
    input->submitter = submitter;
    input->uid = who->uid;
    input->group_count = who->group_count;
    memcpy(input->groups, who->groups, who->group_count * sizeof(gid_t));
    input->command_size = client->upload_size;
    memcpy(input->command, client->upload, client->upload_size);
    if (job_plan(jobs_of(client), who, submit, input))
        task_start(task, SUBMIT_TIMEOUT_MS);
    else
        loop_fail(client->api->engine->loop, EX_OSERR, "out of memory");
}

/* A sweep may submit all of its jobs at once, and they take turns here. */
static void store_when_there_is_room(struct client *client)
{
    const struct pending_submit *pending = client->request.data;

    if (!client->upload || client->user->tasks >= TASKS_PER_USER)
        return;

    struct arena arena = ARENA(DECODER_BYTES);
    const Wire__Submit *submit = arena_unpack(&arena, &wire__submit__descriptor, pending->bytes, pending->size);
    if (submit)
        store(client, submit);
    else
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    drop_upload(client);
    arena_free(&arena);
}

static void advance_submit(struct client *client)
{
    const struct pending_submit *pending = client->request.data;

    if (pending->refused_id)
        refuse_once_discarded(client);
    else
        store_when_there_is_room(client);
}

static const char *submit_mistake(const struct client *client, const Wire__Submit *submit)
{
    if (!client->upload_size)
        return "a job needs a command: send Upload first";
    if (submit->token.len != TOKEN_SIZE)
        return "a token has 16 bytes";
    if (submit->log_directory[0] != '/' || strlen(submit->log_directory) > WIRE_JOB_TEXT_MAX)
        return "the folder for a job's log needs an absolute path of 1000 bytes at most";
    if (submit->acquire->kind != WIRE__LEASE_KIND__KIND_JOB)
        return "a detached job's lease is of KIND_JOB";
    if (client->who->group_count > JOB_GROUPS_MAX)
        return "a detached job can be in 2048 groups at most";
    if (wire__submit__get_packed_size(submit) > FRAME_REQUEST_MAX)
        return "the request is too long";
    return acquire_mistake(submit->acquire, LEASE_JOB);
}

void on_submit(struct client *client, const Wire__Request *request)
{
    const Wire__Submit *submit = request->submit;
    const char *mistake = submit_mistake(client, submit);
    const struct job *earlier = mistake ? NULL : job_submitted_with(jobs_of(client), client->who->uid, &submit->token);
    struct pending_submit *pending = client->request.data = calloc(1, sizeof(*pending));
    struct device_set named;

    if (!is_on_the_host(client))
        return;
    if (mistake) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "%s", mistake);
    } else if (earlier) {
        reply_with(client, &earlier, 1);
    } else if (jobs_of(client)->unreadable) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon cannot read its stored jobs: see its log");
    } else if (!pending) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    } else if (client_text_fits(client, "note", submit->acquire->note) &&
               client_names_devices(client, submit->acquire->gpus, submit->acquire->n_gpus, &named)) {
        pending->size = wire__submit__pack(submit, pending->bytes);
        client_defer(client, advance_submit);
    }
}

/* --- Listing, waiting and cancelling --- */

static bool may_see(const struct client *client, const struct job *job)
{
    return job_is_listed(job) && (job->record->uid == client->who->uid || client->who->uid == 0);
}

/* Refuses the request when it gives NULL. */
static struct job *find_own(struct client *client, uint64_t id)
{
    struct job *job = job_find(jobs_of(client), id);

    if (job && may_see(client, job))
        return job;
    client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "you have no job %" PRIu64 ": `gpuvalet jobs` lists yours", id);
    return NULL;
}

struct pending_jobs {
    uint64_t generation; /* at the last look */
    Wire__JobsQuery__Until until;
    size_t count, reached;
    uint64_t ids[JOBS_PER_REPLY];
};

static bool has_reached(const struct job *job, Wire__JobsQuery__Until until)
{
    return !job || job->settled || until == WIRE__JOBS_QUERY__UNTIL__NOW ||
           (until == WIRE__JOBS_QUERY__UNTIL__STARTED && job->record->has_started_at);
}

static void reply_once_reached(struct client *client)
{
    struct pending_jobs *pending = client->request.data;
    const struct jobs *jobs = jobs_of(client);
    const struct job *found[JOBS_PER_REPLY];
    size_t count = 0;

    if (pending->generation == jobs->generation)
        return;
    pending->generation = jobs->generation;
    for (; pending->reached < pending->count; pending->reached++)
        if (!has_reached(job_find(jobs, pending->ids[pending->reached]), pending->until))
            return;
    for (size_t i = 0; i < pending->count; i++)
        if ((found[count] = job_find(jobs, pending->ids[i])))
            count++;
    reply_with(client, found, count);
}

/* False when it has refused the request. */
static bool await_jobs(struct client *client, const uint64_t *ids, size_t count, Wire__JobsQuery__Until until)
{
    if (count > JOBS_PER_REPLY) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "a request may name %d jobs at most", JOBS_PER_REPLY);
        return false;
    }
    for (size_t i = 0; i < count; i++)
        if (!find_own(client, ids[i]))
            return false;

    struct pending_jobs *pending = client->request.data = malloc(sizeof(*pending));
    if (!pending) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
        return false;
    }
    *pending = (struct pending_jobs){.generation = jobs_of(client)->generation - 1, .until = until, .count = count};
    for (size_t i = 0; i < count; i++)
        pending->ids[i] = ids[i];
    client_defer(client, reply_once_reached);
    return true;
}

void on_jobs(struct client *client, const Wire__Request *request)
{
    const Wire__JobsQuery *query = request->jobs;
    const struct job *found[JOBS_PER_REPLY];
    const struct job *job;
    size_t count = 0;

    if (!is_on_the_host(client))
        return;
    if (query->n_ids) {
        await_jobs(client, query->ids, query->n_ids, query->until);
        return;
    }
    TAILQ_FOREACH(job, &jobs_of(client)->all, link)
        if (count < JOBS_PER_REPLY && job->record->id > query->after && may_see(client, job))
            found[count++] = job;
    reply_with(client, found, count);
}

void on_cancel(struct client *client, const Wire__Request *request)
{
    const Wire__Cancel *cancel = request->cancel;

    if (is_on_the_host(client) && await_jobs(client, cancel->ids, cancel->n_ids, WIRE__JOBS_QUERY__UNTIL__FINISHED))
        for (size_t i = 0; i < cancel->n_ids; i++)
            job_cancel(job_find(jobs_of(client), cancel->ids[i]));
}
