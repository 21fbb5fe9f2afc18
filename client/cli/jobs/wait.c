#include "client/cli/jobs/wait.h"

#include "client/cli/jobs/print.h"
#include "client/output/output.h"
#include "common/base/scope.h"

static int run(int argc, char **argv)
{
    AUTO_JOB_LIST struct job_list list = {0};
    bool json = false;
    size_t count;
    int status = EX_OK;

    while (command_next_option(&wait_command, argc, argv) == OPTION_JSON)
        json = true;

    AUTO_FREE uint64_t *ids = job_ids_read(argc, argv, &count);
    if (!count)
        usage_error("wait needs the ids of jobs, which `gpuvalet jobs` lists");
    /* So that a wrong id is reported before the wait. */
    int r = jobs_fetch(ids, count, WIRE__JOBS_QUERY__UNTIL__NOW, &list);
    job_list_free(&list);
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

static const struct command_option options[] = {JSON_OPTION, {0}};

const struct command wait_command = {
    .name = "wait",
    .summary = "wait for detached jobs to end",
    .operands = "ID...",
    .description = "Wait until these jobs have ended. The exit status is that of the first one named that did not exit "
                   "with 0, or 69 if that one has none.",
    .options = options,
    .run = run,
};
