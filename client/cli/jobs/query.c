#include "client/cli/jobs/query.h"

#include "client/cli/options/command.h"
#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/scope.h"

#include <getopt.h>
#include <poll.h>
#include <sys/param.h>

enum {
    IDS_PER_REQUEST = 250,
    RETRY_MS = 500
};

void job_list_free(struct job_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        wire__job__free_unpacked(list->jobs[i], NULL);
    free((void *)list->jobs);
    *list = (struct job_list){0};
}

uint64_t *job_ids_read(int argc, char **argv, size_t *count)
{
    static uint64_t *ids; /* so that an exit for a wrong one leaks nothing */

    ids = must(calloc((size_t)argc, sizeof(*ids)));
    *count = 0;
    for (int i = optind; i < argc; i++)
        ids[(*count)++] = option_number("a job's id", argv[i], 1, INT64_MAX);
    return ids;
}

static void add_copies(struct job_list *list, const Wire__Reply *reply)
{
    list->jobs = (Wire__Job **)must(reallocarray((void *)list->jobs, list->count + reply->n_jobs + 1, sizeof(void *)));
    for (size_t i = 0; i < reply->n_jobs; i++) {
        AUTO_FREE uint8_t *bytes = must(malloc(wire__job__get_packed_size(reply->jobs[i])));

        list->jobs[list->count++] = must(wire__job__unpack(NULL, wire__job__pack(reply->jobs[i], bytes), bytes));
    }
}

static int ask(Wire__Request *request, bool patient, struct job_list *list)
{
    struct reply reply = REPLY_INIT;
    bool said_away = false;
    int r;

    while ((r = connection_ask(NULL, request, patient ? DEADLINE_NEVER : deadline_after(ANSWER_TIMEOUT_MS), &reply)) <
           0) {
        if (!patient || (r != -ECONNRESET && r != -ECONNREFUSED && r != -ETIMEDOUT))
            break;
        if (r != -ECONNRESET && !said_away)
            say("gpuvaletd has gone away; waiting for it to come back");
        said_away |= r != -ECONNRESET;
        poll(NULL, 0, RETRY_MS);
    }
    if (r == 0)
        add_copies(list, reply.message);
    reply_free(&reply);
    return r;
}

int jobs_fetch_all(struct job_list *list)
{
    Wire__JobsQuery query = WIRE__JOBS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_JOBS;
    request.jobs = &query;
    for (;;) {
        size_t before = list->count;
        int r = ask(&request, false, list);

        if (r < 0 || list->count == before || list->jobs[list->count - 1]->id <= query.after)
            return r;
        query.has_after = true;
        query.after = list->jobs[list->count - 1]->id;
    }
}

int jobs_fetch(const uint64_t *ids, size_t count, Wire__JobsQuery__Until until, struct job_list *list)
{
    Wire__JobsQuery query = WIRE__JOBS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    size_t expected = list->count + count;
    int r = 0;

    request.body_case = WIRE__REQUEST__BODY_JOBS;
    request.jobs = &query;
    query.has_until = true;
    query.until = until;
    for (size_t done = 0; r == 0 && done < count; done += query.n_ids) {
        query.ids = (uint64_t *)ids + done;
        query.n_ids = MIN(count - done, IDS_PER_REQUEST);
        r = ask(&request, until != WIRE__JOBS_QUERY__UNTIL__NOW, list);
    }
    if (r == 0 && list->count != expected)
        return client_fail(-ENOENT, "a job has been forgotten, as more than MaxJobs= have ended since");
    return r;
}

/* From the last to the first, so that no job starts on the GPU of one that is cancelled before it. */
int jobs_cancel(const uint64_t *ids, size_t count, struct job_list *list)
{
    Wire__Cancel cancel = WIRE__CANCEL__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    int r = 0;

    request.body_case = WIRE__REQUEST__BODY_CANCEL;
    request.cancel = &cancel;
    for (size_t left = count; r == 0 && left > 0; left -= cancel.n_ids) {
        cancel.n_ids = MIN(left, IDS_PER_REQUEST);
        cancel.ids = (uint64_t *)ids + left - cancel.n_ids;
        r = ask(&request, true, list);
    }
    return r;
}

bool job_has_finished(const Wire__Job *job)
{
    return job->state != WIRE__JOB__STATE__WAITING && job->state != WIRE__JOB__STATE__RUNNING;
}
