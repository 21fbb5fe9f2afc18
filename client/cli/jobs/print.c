#include "client/cli/jobs/print.h"

#include "client/output/describe.h"
#include "client/output/report.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    ID,
    USER,
    STATE,
    EXIT,
    GPUS,
    SUBMITTED,
    RAN,
    COLUMNS,
    LEAST_COMMAND_COLUMNS = 24
};

const char *job_state_word(const Wire__Job *job)
{
    static const char *const words[] = {
        [WIRE__JOB__STATE__WAITING] = "waiting",     [WIRE__JOB__STATE__RUNNING] = "running",
        [WIRE__JOB__STATE__DONE] = "done",           [WIRE__JOB__STATE__FAILED] = "failed",
        [WIRE__JOB__STATE__CANCELLED] = "cancelled", [WIRE__JOB__STATE__INTERRUPTED] = "interrupted",
    };

    return (size_t)job->state < COUNT_OF(words) && words[job->state] ? words[job->state] : "unknown";
}

const char *job_describe_end(const Wire__Job *job)
{
    const char *name = format("job %" PRIu64, job->id);

    if (job->state == WIRE__JOB__STATE__CANCELLED)
        return format("%s was cancelled", name);
    if (job->reason)
        return format("%s %s: %s", name, job->state == WIRE__JOB__STATE__FAILED ? "never ran" : "was interrupted",
                      job->reason);
    if (job->has_signal)
        return format("%s was killed by signal %u (%s)", name, job->signal, strsignal((int)job->signal));
    return format("%s exited with status %u", name, job->exit_status);
}

static const char *name_of(uint32_t uid)
{
    static char name[64];
    static uint32_t named_uid;

    if (!name[0] || uid != named_uid)
        (void)snprintf(name, sizeof(name), "%s", user_name(true, uid, look_up_user(uid)));
    named_uid = uid;
    return name;
}

static const char *cell(const Wire__Job *job, unsigned column)
{
    uint64_t end = job->has_ended_at ? job->ended_at : realtime_ms();

    switch (column) {
    case ID:
        return format("%" PRIu64, job->id);
    case USER:
        return safe(name_of(job->uid));
    case STATE:
        return job_state_word(job);
    case EXIT:
        return job->has_exit_status ? format("%u", job->exit_status) : "-";
    case GPUS:
        return job->n_gpus ? safe(strchr(describe_ids((const char *const *)job->gpus, job->n_gpus), ' ') + 1) : "-";
    case SUBMITTED:
        return clock_time(job->submitted_at);
    default:
        /* Nothing says when a job stopped whose host went down. */
        if (!job->has_started_at || (job->has_ended_at && !job->has_exit_status))
            return "-";
        return format("%s", duration_format(end - MIN(end, job->started_at)).text);
    }
}

void jobs_print_table(const struct job_list *list)
{
    static const char *const titles[COLUMNS] = {"JOB", "USER", "STATE", "EXIT", "GPUS", "SUBMITTED", "RAN"};
    size_t widths[COLUMNS] = {0};
    size_t used = 0;

    for (unsigned column = 0; column < COLUMNS; column++) {
        if (column == USER && geteuid() != 0)
            continue;
        widths[column] = strlen(titles[column]);
        for (size_t i = 0; i < list->count; i++) {
            size_t width = text_columns(cell(list->jobs[i], column));

            widths[column] = MAX(widths[column], width);
        }
        used += widths[column] + 2;
        printf("%s  ", pad(titles[column], widths[column]));
    }
    printf("COMMAND\n");

    size_t room = MAX(output_columns(), used + LEAST_COMMAND_COLUMNS) - used;
    bool clips = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < list->count; i++) {
        const Wire__Job *job = list->jobs[i];

        for (unsigned column = 0; column < COLUMNS; column++)
            if (widths[column])
                printf("%s  ", pad(cell(job, column), widths[column]));
        printf("%s\n", clips ? clip(job->command, room) : safe(job->command));
        if (job->reason)
            printf("%s  - %s\n", pad("", widths[ID]), safe(job->reason));
        scratch_free();
    }
}

void jobs_print_json(const struct job_list *list)
{
    json_object *report = report_new();
    json_object *jobs = report_list(report, "jobs");

    for (size_t i = 0; i < list->count; i++) {
        const Wire__Job *job = list->jobs[i];
        json_object *object = report_object(jobs, NULL);

        report_number(object, "id", job->id);
        report_text(object, "state", job_state_word(job));
        report_text(object, "user", name_of(job->uid));
        report_number(object, "uid", job->uid);
        report_text(object, "command", job->command);
        report_text(object, "directory", job->directory);
        report_text(object, "log", job->log);
        report_number_if(object, "lease", job->has_lease, job->lease);
        report_number_if(object, "place", job->has_place, job->place);

        json_object *gpus = report_list(object, "gpus");
        for (size_t k = 0; k < job->n_gpus; k++)
            report_text(gpus, NULL, job->gpus[k]);
        report_number(object, "submitted_at", job->submitted_at);
        report_number_if(object, "started_at", job->has_started_at, job->started_at);
        report_number_if(object, "ended_at", job->has_ended_at, job->ended_at);
        report_number_if(object, "exit_status", job->has_exit_status, job->exit_status);
        report_number_if(object, "signal", job->has_signal, job->signal);
        report_text(object, "reason", job->reason);
    }
    report_print(report, false);
}
