#include "client/cli/jobs/list.h"

#include "client/cli/jobs/print.h"
#include "client/output/output.h"
#include "common/base/scope.h"

static int run(int argc, char **argv)
{
    AUTO_JOB_LIST struct job_list list = {0};
    bool json = false;
    size_t count;

    while (command_next_option(&jobs_command, argc, argv) == OPTION_JSON)
        json = true;

    AUTO_FREE uint64_t *ids = job_ids_read(argc, argv, &count);
    int r = count ? jobs_fetch(ids, count, WIRE__JOBS_QUERY__UNTIL__NOW, &list) : jobs_fetch_all(&list);
    if (r < 0)
        return report_failure(r);
    if (json)
        jobs_print_json(&list);
    else if (list.count)
        jobs_print_table(&list);
    else
        puts("No jobs. `gpuvalet run --detach -- COMMAND` queues one.");
    return EX_OK;
}

static const struct command_option options[] = {JSON_OPTION, {0}};

const struct command jobs_command = {
    .name = "jobs",
    .summary = "list your detached jobs",
    .operands = "[ID...]",
    .description = "List the jobs that you have queued with `gpuvalet run --detach`, or only those named, with their "
                   "state, exit status and command. Root sees everybody's.",
    .options = options,
    .run = run,
};
