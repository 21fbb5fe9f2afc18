#include "client/cli/jobs/wait.h"

#include "client/cli/jobs/print.h"
#include "client/output/output.h"
#include "common/base/scope.h"

/* Replaces the ids with those of the caller's own jobs that are waiting or running. */
static int find_unfinished(uint64_t **ids, size_t *count)
{
    AUTO_JOB_LIST struct job_list list = {0};
    int r = jobs_fetch_all(&list);

    *ids = must(reallocarray(*ids, list.count + 1, sizeof(**ids)));
    *count = 0;
    for (size_t i = 0; i < list.count; i++)
        if (list.jobs[i]->uid == geteuid() && !job_has_finished(list.jobs[i]))
            (*ids)[(*count)++] = list.jobs[i]->id;
    return r;
}

static int run(int argc, char **argv)
{
    AUTO_JOB_LIST struct job_list list = {0};
    bool json = false;
    bool all = false;
    size_t count;
    int status = EX_OK;

    for (int key; (key = command_next_option(&wait_command, argc, argv)) != -1;)
        *(key == OPTION_JSON ? &json : &all) = true;

    AUTO_FREE uint64_t *ids = job_ids_read(argc, argv, &count);
    if (all == (count > 0))
        usage_error("wait needs either the ids of jobs, which `gpuvalet jobs` lists, or --all");
    /* So that a wrong id is reported before the wait. */
    int r = all ? find_unfinished(&ids, &count) : jobs_fetch(ids, count, WIRE__JOBS_QUERY__UNTIL__NOW, &list);
    job_list_free(&list);
    if (r == 0 && all && !json)
        say("%s", count ? format("waiting for %zu job%s", count, count == 1 ? "" : "s")
                        : "you have no jobs that are waiting or running");
    r = r < 0 ? r : jobs_fetch(ids, count, WIRE__JOBS_QUERY__UNTIL__FINISHED, &list);
    if (r < 0)
        return report_failure(r);
    for (size_t i = 0; i < list.count; i++) {
        const Wire__Job *job = list.jobs[i];

        if (job->state != WIRE__JOB__STATE__DONE && !json)
            say("%s", job_describe_end(job));
        if (status == EX_OK)
            status = job->has_exit_status ? (int)job->exit_status : EX_UNAVAILABLE;
    }
    if (json)
        jobs_print_json(&list);
    return status;
}

static const struct command_option options[] = {
    {"all", 'a', NULL, "all of your jobs that are waiting or running now"},
    JSON_OPTION,
    {0},
};

const struct command wait_command = {
    .name = "wait",
    .summary = "wait for detached jobs to end",
    .operands = "ID... | --all",
    .description = "Wait until these jobs have ended. The exit status is that of the first one named that did not exit "
                   "with 0, or 69 if that one has none.",
    .options = options,
    .run = run,
};
