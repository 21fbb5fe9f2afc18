#include "client/cli/lease/env.h"

#include "client/cli/lease/masks.h"
#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "client/output/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool is_unset(const char *mask, const char *devices)
{
    return !devices || strcmp(mask, ROCR_MASK) != 0;
}

static void print_shell_lines(const char *devices)
{
    printf("unset");
    for (size_t i = 0; i < VISIBILITY_MASK_COUNT; i++)
        if (is_unset(visibility_masks[i], devices))
            printf(" %s", visibility_masks[i]);
    /* An unquoted $(...) joins the lines. */
    printf(";\n");
    if (!devices)
        return;
    printf("export " ROCR_MASK "='");
    for (const char *next = safe(devices); *next; next++)
        printf("%s", *next == '\'' ? "'\\''" : format("%c", *next));
    printf("';\n");
}

static void print_json(const char *devices)
{
    json_object *report = report_new();
    json_object *set = report_object(report, "set");
    json_object *unset = report_list(report, "unset");

    if (devices)
        report_text(set, ROCR_MASK, devices);
    for (size_t i = 0; i < VISIBILITY_MASK_COUNT; i++)
        if (is_unset(visibility_masks[i], devices))
            report_text(unset, NULL, visibility_masks[i]);
    report_print(report, false);
}

/* The mask of a reservation that has ended would hide the GPUs of the next lease. A job's mask is not ours to unset. */
static void print_undoing(void)
{
    if (!getenv("GPUVALET_LEASE") && !getenv("SLURM_JOB_ID"))
        printf("unset " ROCR_MASK ";\n");
}

static int run(int argc, char **argv)
{
    Wire__EnvironmentQuery query = WIRE__ENVIRONMENT_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;
    bool json = false;

    while (command_next_option(&env_command, argc, argv) == OPTION_JSON)
        json = true;
    request.body_case = WIRE__REQUEST__BODY_ENVIRONMENT;
    request.environment = &query;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &reply);
    if (r == 0 && json)
        print_json(reply.message->visible_devices);
    else if (r == 0)
        print_shell_lines(reply.message->visible_devices);
    else if (r == -ENOENT && !json)
        print_undoing();
    reply_free(&reply);
    return r < 0 ? report_failure(r) : EX_OK;
}

static const struct command_option options[] = {JSON_OPTION, {0}};

const struct command env_command = {
    .name = "env",
    .summary = "print the variables that select your reserved GPUs",
    .description = "Print shell lines that make programs see your reserved GPUs and no others, even where an open "
                   "GPU is visible too. Use it as: eval \"$(gpuvalet env)\"",
    .options = options,
    .run = run,
};
