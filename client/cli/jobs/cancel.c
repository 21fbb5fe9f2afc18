#include "client/cli/jobs/cancel.h"

#include "client/cli/jobs/print.h"
#include "client/output/output.h"
#include "common/base/scope.h"

#include <inttypes.h>

static int by_id(const void *a, const void *b)
{
    uint64_t first = (*(Wire__Job *const *)a)->id;
    uint64_t second = (*(Wire__Job *const *)b)->id;

    return (first > second) - (first < second);
}

static void sort(struct job_list *list)
{
    if (list->count)
        qsort((void *)list->jobs, list->count, sizeof(void *), by_id);
}

static void print_text(const struct job_list *list)
{
    size_t count = 0;
    uint64_t id = 0;

    for (size_t i = 0; i < list->count; i++) {
        if (list->jobs[i]->state == WIRE__JOB__STATE__CANCELLED) {
            id = list->jobs[i]->id;
            count++;
        } else {
            say("too late: %s", job_describe_end(list->jobs[i]));
        }
    }
    if (count == 1)
        printf("Cancelled job %" PRIu64 ".\n", id);
    else if (count)
        printf("Cancelled %zu jobs.\n", count);
    else if (!list->count)
        puts("You have no jobs that are waiting or running.");
}

static int run(int argc, char **argv)
{
    AUTO_JOB_LIST struct job_list known = {0};
    AUTO_JOB_LIST struct job_list ended = {0};
    bool json = false;
    bool all = false;
    size_t count;

    for (int key; (key = command_next_option(&cancel_command, argc, argv)) != -1;)
        *(key == OPTION_JSON ? &json : &all) = true;

    AUTO_FREE uint64_t *named = job_ids_read(argc, argv, &count);
    if (all == (count > 0))
        usage_error("cancel needs either the ids of jobs, which `gpuvalet jobs` lists, or --all");
    /* So that a wrong id cancels nothing. */
    int r = all ? jobs_fetch_all(&known) : jobs_fetch(named, count, WIRE__JOBS_QUERY__UNTIL__NOW, &known);
    if (r < 0)
        return report_failure(r);

    AUTO_FREE uint64_t *ids = must(calloc(known.count + 1, sizeof(*ids)));
    sort(&known);
    count = 0;
    for (size_t i = 0; i < known.count; i++) {
        const Wire__Job *job = known.jobs[i];

        if ((!all || (job->uid == geteuid() && !job_has_finished(job))) && (!count || ids[count - 1] != job->id))
            ids[count++] = job->id;
    }
    r = jobs_cancel(ids, count, &ended);
    if (r < 0)
        return report_failure(r);
    sort(&ended);
    if (json)
        jobs_print_json(&ended);
    else
        print_text(&ended);
    return EX_OK;
}

static const struct command_option options[] = {
    {"all", 'a', NULL, "cancel all of your jobs that are waiting or running"},
    JSON_OPTION,
    {0},
};

const struct command cancel_command = {
    .name = "cancel",
    .summary = "cancel detached jobs",
    .operands = "ID... | --all",
    .description = "Take waiting jobs out of the line, and end running ones with SIGTERM and then SIGKILL. It returns "
                   "once they have ended.",
    .options = options,
    .run = run,
};
